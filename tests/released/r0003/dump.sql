SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA taskqueues;
CREATE FUNCTION taskqueues.now() RETURNS timestamp with time zone
    LANGUAGE sql STABLE
    AS $$ SELECT to_timestamp(1798217928.081035) $$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.counters (
    name text NOT NULL,
    value integer NOT NULL
);
CREATE TABLE public.deferred (
    value integer
);
CREATE TABLE public.effects (
    label text NOT NULL,
    worker text
);
CREATE TABLE taskqueues.alembic_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE taskqueues.bots (
    id text NOT NULL COLLATE pg_catalog."C",
    pairs text[] NOT NULL COLLATE pg_catalog."C",
    digest text NOT NULL COLLATE pg_catalog."C",
    owner text,
    created_at timestamp with time zone DEFAULT taskqueues.now() NOT NULL,
    seen_at timestamp with time zone NOT NULL,
    rescan_counter bigint NOT NULL,
    rescan_due_at timestamp with time zone,
    rescan_reason text,
    rescan_enqueued_at timestamp with time zone,
    rescan_finished_at timestamp with time zone,
    node text
)
WITH (fillfactor='70');
CREATE TABLE taskqueues.chord_members (
    chord_id text NOT NULL COLLATE pg_catalog."C",
    member_id text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE taskqueues.cron_slots (
    name text NOT NULL COLLATE pg_catalog."C",
    slot timestamp with time zone NOT NULL,
    origin text NOT NULL,
    state text NOT NULL,
    job_id text COLLATE pg_catalog."C",
    reason text,
    closed_at timestamp with time zone,
    CONSTRAINT cron_slots_closed CHECK (((state = ANY (ARRAY['waiting'::text, 'started'::text])) = (closed_at IS NULL)))
);
CREATE TABLE taskqueues.crons (
    name text NOT NULL COLLATE pg_catalog."C",
    schedule text NOT NULL,
    timezone text NOT NULL,
    signature text NOT NULL,
    catch_up text NOT NULL,
    overlap text NOT NULL,
    jitter double precision NOT NULL,
    enabled boolean DEFAULT false NOT NULL,
    generation bigint DEFAULT 0 NOT NULL,
    last_rewind timestamp with time zone,
    tick_at timestamp with time zone,
    tick_nonce bigint,
    failures integer DEFAULT 0 NOT NULL,
    CONSTRAINT crons_tick CHECK (((tick_at IS NULL) = (tick_nonce IS NULL)))
);
CREATE TABLE taskqueues.cursors (
    name text NOT NULL COLLATE pg_catalog."C",
    scope text NOT NULL COLLATE pg_catalog."C",
    watermark timestamp with time zone NOT NULL,
    fence bigint DEFAULT 0 NOT NULL,
    token uuid,
    holder text,
    locked_until timestamp with time zone,
    deadline timestamp with time zone,
    held boolean DEFAULT false NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    error text,
    completed_at timestamp with time zone,
    CONSTRAINT cursors_lock CHECK (((token IS NULL) OR (locked_until <= deadline))),
    CONSTRAINT cursors_unlocked CHECK (((token IS NULL) = (locked_until IS NULL)))
);
CREATE SEQUENCE taskqueues.tickets
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
CREATE TABLE taskqueues.jobs (
    id text NOT NULL COLLATE pg_catalog."C",
    task text NOT NULL COLLATE pg_catalog."C",
    state text DEFAULT 'pending'::text NOT NULL COLLATE pg_catalog."C",
    envelope text NOT NULL,
    body text NOT NULL,
    key_digest text COLLATE pg_catalog."C",
    queue text NOT NULL COLLATE pg_catalog."C",
    priority smallint NOT NULL,
    batch_size smallint DEFAULT 1 NOT NULL,
    route jsonb,
    slice smallint,
    ticket bigint DEFAULT nextval('taskqueues.tickets'::regclass) NOT NULL,
    due_at timestamp with time zone NOT NULL,
    expires_at timestamp with time zone,
    review_at timestamp with time zone,
    queued_at timestamp with time zone,
    resends integer DEFAULT 0 NOT NULL,
    unknown_since timestamp with time zone,
    revived boolean DEFAULT false NOT NULL,
    token uuid,
    lease_expires_at timestamp with time zone,
    worker text,
    attempts integer DEFAULT 0 NOT NULL,
    lost integer DEFAULT 0 NOT NULL,
    status text,
    result text,
    error text,
    created_at timestamp with time zone DEFAULT taskqueues.now() NOT NULL,
    started_at timestamp with time zone,
    ended_at timestamp with time zone,
    on_end text,
    CONSTRAINT jobs_priority CHECK (((priority >= 0) AND (priority <= 9))),
    CONSTRAINT jobs_state CHECK (
CASE
    WHEN (state = ANY (ARRAY['pending'::text, 'queued'::text])) THEN ((ended_at IS NULL) AND (token IS NULL))
    WHEN (state = 'running'::text) THEN ((ended_at IS NULL) AND (token IS NOT NULL) AND (lease_expires_at IS NOT NULL))
    ELSE ((ended_at IS NOT NULL) AND (state = ANY (ARRAY['succeeded'::text, 'failed'::text, 'expired'::text, 'no_resource'::text, 'cancelled'::text])))
END),
    CONSTRAINT jobs_waiting_only CHECK (((state = ANY (ARRAY['pending'::text, 'queued'::text])) OR ((key_digest IS NULL) AND (review_at IS NULL))))
)
WITH (fillfactor='85', autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='5000', autovacuum_vacuum_cost_delay='1');
CREATE TABLE taskqueues.matches (
    bot_id text NOT NULL COLLATE pg_catalog."C",
    queue_id bigint NOT NULL
);
CREATE TABLE taskqueues.presence (
    role text NOT NULL COLLATE pg_catalog."C",
    host text NOT NULL COLLATE pg_catalog."C",
    pid integer NOT NULL,
    queues text[] NOT NULL,
    seen_at timestamp with time zone NOT NULL,
    alive_until timestamp with time zone NOT NULL
);
CREATE TABLE taskqueues.quarantines (
    bot_id text NOT NULL COLLATE pg_catalog."C",
    reason text NOT NULL,
    since timestamp with time zone DEFAULT taskqueues.now() NOT NULL
);
CREATE TABLE taskqueues.queue_sets (
    id bigint NOT NULL,
    queue_id bigint NOT NULL,
    scope text NOT NULL COLLATE pg_catalog."C",
    pairs text[] NOT NULL COLLATE pg_catalog."C"
);
ALTER TABLE taskqueues.queue_sets ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME taskqueues.queue_sets_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE taskqueues.queues (
    id bigint NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    number bigint NOT NULL,
    dimensions jsonb NOT NULL,
    scanned boolean DEFAULT false NOT NULL,
    created_at timestamp with time zone DEFAULT taskqueues.now() NOT NULL,
    expires_at timestamp with time zone NOT NULL
);
ALTER TABLE taskqueues.queues ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME taskqueues.queues_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE SEQUENCE taskqueues.rescan_counters
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
CREATE TABLE taskqueues.results (
    id text NOT NULL COLLATE pg_catalog."C",
    status text NOT NULL,
    result text NOT NULL,
    stored_at timestamp with time zone NOT NULL
);
CREATE TABLE taskqueues.revisions (
    revision text NOT NULL COLLATE pg_catalog."C",
    oldest_reader text NOT NULL COLLATE pg_catalog."C"
);
INSERT INTO public.effects VALUES ('plain', '');
INSERT INTO taskqueues.alembic_version VALUES ('0003');
INSERT INTO taskqueues.bots VALUES ('quarantined', '{id:quarantined,os:late,pool:default}', '6a890881adecd93d51184928aaedb799', NULL, '2026-12-25 16:58:48.069928+00', '2026-12-25 16:58:48.069928+00', 1, '2026-12-25 17:20:40.447959+00', '+id:quarantined +os:late +pool:default', '2026-12-25 16:58:48.069928+00', NULL, NULL);
INSERT INTO taskqueues.bots VALUES ('idle', '{id:idle,os:other,pool:farm}', '204e4db1158076c1fef76f9c0010a947', NULL, '2026-12-25 16:58:48.078586+00', '2026-12-25 16:58:48.078586+00', 2, '2026-12-25 17:34:37.913003+00', '+id:idle +os:other +pool:farm', '2026-12-25 16:58:48.078586+00', NULL, NULL);
INSERT INTO taskqueues.chord_members VALUES ('01a2ae24-0c93-7de9-b625-1ab35690abce', '85e2270d-44b5-41eb-af54-3cf98b3a4fd7');
INSERT INTO taskqueues.chord_members VALUES ('01a2ae24-0c93-7de9-b625-1ab35690abce', 'c7ff2ea9-0f21-416b-94bb-548c6f0449a1');
INSERT INTO taskqueues.cron_slots VALUES ('manual', '2026-12-25 16:58:48.046532+00', 'trigger', 'started', '9665690e-ba50-4c4c-8143-60bd9e9c42f3', NULL, NULL);
INSERT INTO taskqueues.crons VALUES ('hourly', 'with 1h interval', 'UTC', '{"args": [], "kwargs": {}, "options": {"taskqueues_fallback": {}}, "task": "tests.project.slot"}', 'latest', 'skip', 0, true, 2, '2026-12-25 16:58:48.037092+00', '2026-12-25 17:58:48.037092+00', 5725405357563570354, 0);
INSERT INTO taskqueues.crons VALUES ('manual', 'triggered', 'UTC', '{"args": ["triggered"], "kwargs": {}, "options": {"taskqueues_fallback": {}}, "task": "tests.project.effect"}', 'latest', 'skip', 0, true, 2, '2026-12-25 16:58:48.043595+00', '9000-01-01 00:00:00+00', 6159901364712256833, 0);
INSERT INTO taskqueues.crons VALUES ('paused', '0 9 * * *', 'Europe/Berlin', '{"args": ["paused"], "kwargs": {}, "options": {"taskqueues_fallback": {}}, "task": "tests.project.effect"}', 'latest', 'skip', 0, false, 3, NULL, NULL, NULL, 0);
INSERT INTO taskqueues.cursors VALUES ('export', 'com', '2026-12-24 04:58:48.064853+00', 0, NULL, NULL, NULL, NULL, false, 0, NULL, NULL);
INSERT INTO taskqueues.jobs VALUES ('succeeded', 'tests.project.echo', 'succeeded', '{"headers":{"argsrepr":"(''a\u0000b \ud83e\udd80'', {''deep'': [1.5, None]})","origin":"gen5268@host","ignore_result":false},"properties":{"reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"}}', '[["a\u0000b \ud83e\udd80",{"deep":[1.5,null]}],{},{}]', NULL, 'celery', 0, 1, NULL, NULL, 1, '2026-12-25 16:58:46.834697+00', NULL, NULL, '2026-12-25 16:58:46.844586+00', 0, NULL, false, NULL, NULL, 'w@local', 1, 0, 'SUCCESS', '{"status":"SUCCESS","result":[["a\u0000b \ud83e\udd80",{"deep":[1.5,null]}],{}],"traceback":null,"children":[],"date_done":"2026-12-25T16:58:46.860803+00:00"}', NULL, '2026-12-25 16:58:46.834697+00', '2026-12-25 16:58:46.857072+00', '2026-12-25 16:58:46.86298+00', NULL);
INSERT INTO taskqueues.jobs VALUES ('failed', 'tests.project.boom', 'failed', '{"headers":{"origin":"gen5268@host","ignore_result":false},"properties":{"reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"}}', '[["failed","mended"],{},{"chain":[{"task":"tests.project.effect","args":["cut-off"],"kwargs":{},"options":{"task_id":"cut-off","reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"},"subtask_type":null,"immutable":true}]}]', NULL, 'celery', 0, 1, NULL, NULL, 2, '2026-12-25 16:58:46.867503+00', NULL, NULL, '2026-12-25 16:58:46.869293+00', 0, NULL, false, NULL, NULL, 'w@local', 1, 0, 'FAILURE', '{"status":"FAILURE","result":{"exc_type":"ValueError","exc_message":["failed"],"exc_module":"builtins"},"traceback":"Traceback (most recent call last):\n  File \"trace.py\", line 564, in trace_task\n    R = retval = fun(*args, **kwargs)\n                 ^^^^^^^^^^^^^^^^^^^^\n  File \"trace.py\", line 883, in __protected_call__\n    return self.run(*args, **kwargs)\n           ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"task.py\", line 51, in body\n    return _as_job(run, lambda: function(*args, **kwargs))\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"task.py\", line 71, in _as_job\n    value = call()\n            ^^^^^^\n  File \"task.py\", line 51, in <lambda>\n    return _as_job(run, lambda: function(*args, **kwargs))\n                                ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"project.py\", line 126, in boom\n    raise ValueError(label)\nValueError: failed\n","children":[],"date_done":"2026-12-25T16:58:46.881795+00:00"}', 'Traceback (most recent call last):
  File "trace.py", line 564, in trace_task
    R = retval = fun(*args, **kwargs)
                 ^^^^^^^^^^^^^^^^^^^^
  File "trace.py", line 883, in __protected_call__
    return self.run(*args, **kwargs)
           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "task.py", line 51, in body
    return _as_job(run, lambda: function(*args, **kwargs))
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "task.py", line 71, in _as_job
    value = call()
            ^^^^^^
  File "task.py", line 51, in <lambda>
    return _as_job(run, lambda: function(*args, **kwargs))
                                ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "project.py", line 126, in boom
    raise ValueError(label)
ValueError: failed
', '2026-12-25 16:58:46.867503+00', '2026-12-25 16:58:46.871443+00', '2026-12-25 16:58:46.883744+00', NULL);
INSERT INTO taskqueues.jobs VALUES ('expired', 'tests.project.effect', 'expired', '{"headers":{"origin":"gen5268@host","ignore_result":false},"properties":{"reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"}}', '[["expired"],{},{}]', NULL, 'elsewhere', 0, 1, NULL, NULL, 7, '2026-12-25 16:58:47.564993+00', '2026-12-25 16:58:47.664993+00', NULL, '2026-12-25 16:58:47.568947+00', 0, NULL, false, NULL, NULL, NULL, 0, 0, 'REVOKED', '{"status": "REVOKED", "result": {"exc_type": "TaskRevokedError", "exc_module": "celery.exceptions", "exc_message": ["expired before it started"]}, "traceback": null, "date_done": "2026-12-25T16:58:47.713067+00:00"}', 'expired before it started', '2026-12-25 16:58:47.564993+00', NULL, '2026-12-25 16:58:47.713612+00', NULL);
INSERT INTO taskqueues.jobs VALUES ('refused', 'tests.project.effect', 'no_resource', '{"headers":{"origin":"gen5268@host","ignore_result":false},"properties":{"reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"}}', '[["refused"],{},{}]', NULL, '', 0, 1, '{"slices": [{"dimensions": {"os": ["none"], "pool": ["default"]}, "expiration": 60.0, "wait_for_capacity": false}]}', -1, 8, '2026-12-25 16:58:47.727743+00', NULL, NULL, NULL, 0, NULL, false, NULL, NULL, NULL, 0, 0, 'FAILURE', '{"status": "FAILURE", "result": {"exc_type": "TaskQueuesError", "exc_module": "taskqueues.errors", "exc_message": ["no live bot matches any of its slices"]}, "traceback": null, "date_done": "2026-12-25T16:58:47.744617+00:00"}', 'no live bot matches any of its slices', '2026-12-25 16:58:47.727743+00', NULL, '2026-12-25 16:58:47.744841+00', NULL);
INSERT INTO taskqueues.jobs VALUES ('cancelled', 'tests.project.effect', 'cancelled', '{"headers":{"origin":"gen5268@host","ignore_result":false},"properties":{"reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"}}', '[["cancelled"],{},{}]', NULL, 'celery', 0, 1, NULL, NULL, 9, '2026-12-25 16:59:47.763525+00', NULL, NULL, NULL, 0, NULL, false, NULL, NULL, NULL, 0, 0, 'REVOKED', '{"status": "REVOKED", "result": {"exc_type": "TaskRevokedError", "exc_module": "celery.exceptions", "exc_message": ["cancelled"]}, "traceback": null, "date_done": "2026-12-25T16:58:47.766205+00:00"}', 'cancelled', '2026-12-25 16:58:47.763525+00', NULL, '2026-12-25 16:58:47.766593+00', NULL);
INSERT INTO taskqueues.jobs VALUES ('20dfc2e9-11db-481f-be41-0ecee68e3da1', 'tests.project.add', 'succeeded', '{"headers":{"group":"saved-group","group_index":0,"origin":"gen5268@host","ignore_result":false},"properties":{"reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"}}', '[[1,1],{},{}]', NULL, 'celery', 0, 1, NULL, NULL, 10, '2026-12-25 16:58:47.769829+00', NULL, NULL, '2026-12-25 16:58:47.771889+00', 0, NULL, false, NULL, NULL, 'w@local', 1, 0, 'SUCCESS', '{"status":"SUCCESS","result":2,"traceback":null,"children":[],"date_done":"2026-12-25T16:58:47.776484+00:00","group_id":"saved-group"}', NULL, '2026-12-25 16:58:47.769829+00', '2026-12-25 16:58:47.775611+00', '2026-12-25 16:58:47.776908+00', NULL);
INSERT INTO taskqueues.jobs VALUES ('a71d8576-b0f8-45fe-9ec4-a3c4adec9417', 'tests.project.add', 'succeeded', '{"headers":{"group":"saved-group","group_index":1,"origin":"gen5268@host","ignore_result":false},"properties":{"reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"}}', '[[2,2],{},{}]', NULL, 'celery', 0, 1, NULL, NULL, 11, '2026-12-25 16:58:47.769829+00', NULL, NULL, '2026-12-25 16:58:47.771889+00', 0, NULL, false, NULL, NULL, 'w@local', 1, 0, 'SUCCESS', '{"status":"SUCCESS","result":4,"traceback":null,"children":[],"date_done":"2026-12-25T16:58:47.789233+00:00","group_id":"saved-group"}', NULL, '2026-12-25 16:58:47.769829+00', '2026-12-25 16:58:47.78448+00', '2026-12-25 16:58:47.791978+00', NULL);
INSERT INTO taskqueues.jobs VALUES ('f472321a-2833-45e2-865f-a1e4c68b1a86', 'tests.project.add', 'succeeded', '{"headers":{"argsrepr":"(1, 2)","kwargsrepr":"{}","origin":"gen5268@host","ignore_result":false},"properties":{"reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"}}', '[[1,2],{},{"chain":[{"task":"tests.project.add","args":[4],"kwargs":{},"options":{"task_id":"chain-end","reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"},"subtask_type":null,"immutable":false},{"task":"tests.project.add","args":[3],"kwargs":{},"options":{"queue":"elsewhere","task_id":"62379f79-38fa-452c-bb37-51aefd0c56d4","reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"},"subtask_type":null,"immutable":false}]}]', NULL, 'celery', 0, 1, NULL, NULL, 12, '2026-12-25 16:58:47.810405+00', NULL, NULL, '2026-12-25 16:58:47.812228+00', 0, NULL, false, NULL, NULL, 'w@local', 1, 0, 'SUCCESS', '{"status":"SUCCESS","result":3,"traceback":null,"children":[[["62379f79-38fa-452c-bb37-51aefd0c56d4",null],null]],"date_done":"2026-12-25T16:58:47.816133+00:00"}', NULL, '2026-12-25 16:58:47.810405+00', '2026-12-25 16:58:47.814537+00', '2026-12-25 16:58:47.816761+00', NULL);
INSERT INTO taskqueues.jobs VALUES ('spent', 'tests.project.flaky', 'failed', '{"headers":{"retries":3,"parent_id":"spent","origin":"gen5268@host","ignore_result":false},"properties":{"reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46","origin":"gen5268@host"}}', '[["spent",9],{},{}]', NULL, 'celery', 0, 1, NULL, NULL, 6, '2026-12-25 16:58:47.544734+00', NULL, NULL, '2026-12-25 16:58:47.546166+00', 0, NULL, false, NULL, NULL, 'w@local', 4, 0, 'FAILURE', '{"status":"FAILURE","result":{"exc_type":"KeyError","exc_message":["spent"],"exc_module":"builtins"},"traceback":"Traceback (most recent call last):\n  File \"trace.py\", line 564, in trace_task\n    R = retval = fun(*args, **kwargs)\n                 ^^^^^^^^^^^^^^^^^^^^\n  File \"trace.py\", line 883, in __protected_call__\n    return self.run(*args, **kwargs)\n           ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"task.py\", line 51, in body\n    return _as_job(run, lambda: function(*args, **kwargs))\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"task.py\", line 71, in _as_job\n    value = call()\n            ^^^^^^\n  File \"task.py\", line 51, in <lambda>\n    return _as_job(run, lambda: function(*args, **kwargs))\n                                ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"project.py\", line 140, in flaky\n    raise self.retry(countdown=0.2, exc=KeyError(label))\n          ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"task.py\", line 942, in retry\n    raise_with_context(exc)\n  File \"serialization.py\", line 273, in raise_with_context\n    raise exc from exc_info[1]\nKeyError: ''spent''\n","children":[],"date_done":"2026-12-25T16:58:47.556142+00:00","parent_id":"spent"}', 'Traceback (most recent call last):
  File "trace.py", line 564, in trace_task
    R = retval = fun(*args, **kwargs)
                 ^^^^^^^^^^^^^^^^^^^^
  File "trace.py", line 883, in __protected_call__
    return self.run(*args, **kwargs)
           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "task.py", line 51, in body
    return _as_job(run, lambda: function(*args, **kwargs))
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "task.py", line 71, in _as_job
    value = call()
            ^^^^^^
  File "task.py", line 51, in <lambda>
    return _as_job(run, lambda: function(*args, **kwargs))
                                ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "project.py", line 140, in flaky
    raise self.retry(countdown=0.2, exc=KeyError(label))
          ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "task.py", line 942, in retry
    raise_with_context(exc)
  File "serialization.py", line 273, in raise_with_context
    raise exc from exc_info[1]
KeyError: ''spent''
', '2026-12-25 16:58:46.903502+00', '2026-12-25 16:58:47.54949+00', '2026-12-25 16:58:47.557182+00', NULL);
INSERT INTO taskqueues.jobs VALUES ('62379f79-38fa-452c-bb37-51aefd0c56d4', 'tests.project.add', 'queued', '{"headers":{"root_id":"f472321a-2833-45e2-865f-a1e4c68b1a86","parent_id":"f472321a-2833-45e2-865f-a1e4c68b1a86","origin":"gen5305@host","ignore_result":false},"properties":{"reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"}}', '[[3,3],{},{"chain":[{"task":"tests.project.add","args":[4],"kwargs":{},"options":{"task_id":"chain-end","reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"},"subtask_type":null,"immutable":false}]}]', NULL, 'elsewhere', 0, 1, NULL, NULL, 13, '2026-12-25 16:58:47.818293+00', NULL, NULL, '2026-12-25 16:58:47.825272+00', 0, NULL, false, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, '2026-12-25 16:58:47.818293+00', NULL, NULL, NULL);
INSERT INTO taskqueues.jobs VALUES ('01a2ae24-0c93-7de9-b625-1ab35690abce', 'taskqueues-join-chord', 'pending', '{"headers":{"timelimit":[86400,86400],"argsrepr":"(''88e3a1a9-c81a-4a72-b678-01ae1cbd57f8'', [((...), None), ((...), None)], {''task'': ''tests.project.total'', ''args'': (), ''kwargs'': {}, ''options'': {''task_id'': ''chord-body'', ''reply_to'': ''b2165d70-3a92-31d9-91a5-bb25aea8cf46'', ''group_id'': ''88e3a1a9-c81a-4a72-b678-01ae1cbd57f8''}, ''subtask_type'': None, ''immutable'': False})","origin":"gen5268@host","ignore_result":true},"properties":{"reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"}}', '[["88e3a1a9-c81a-4a72-b678-01ae1cbd57f8",[[["85e2270d-44b5-41eb-af54-3cf98b3a4fd7",null],null],[["c7ff2ea9-0f21-416b-94bb-548c6f0449a1",null],null]],{"task":"tests.project.total","args":[],"kwargs":{},"options":{"task_id":"chord-body","reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46","group_id":"88e3a1a9-c81a-4a72-b678-01ae1cbd57f8"},"subtask_type":null,"immutable":false}],{},{}]', NULL, 'taskqueues-system', 0, 1, NULL, NULL, 14, '2026-12-25 16:58:48.031562+00', NULL, NULL, NULL, 0, NULL, false, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, '2026-12-25 16:58:47.831562+00', NULL, NULL, NULL);
INSERT INTO taskqueues.jobs VALUES ('c7ff2ea9-0f21-416b-94bb-548c6f0449a1', 'tests.project.add', 'queued', '{"headers":{"group":"88e3a1a9-c81a-4a72-b678-01ae1cbd57f8","group_index":1,"origin":"gen5268@host","ignore_result":false},"properties":{"reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"}}', '[[3,4],{},{"chord":{"task":"tests.project.total","args":[],"kwargs":{},"options":{"task_id":"chord-body","reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46","group_id":"88e3a1a9-c81a-4a72-b678-01ae1cbd57f8"},"subtask_type":null,"immutable":false}}]', NULL, 'elsewhere', 0, 1, NULL, NULL, 16, '2026-12-25 16:58:47.831562+00', NULL, NULL, '2026-12-25 16:58:47.835477+00', 0, NULL, false, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, '2026-12-25 16:58:47.831562+00', NULL, NULL, NULL);
INSERT INTO taskqueues.jobs VALUES ('85e2270d-44b5-41eb-af54-3cf98b3a4fd7', 'tests.project.add', 'succeeded', '{"headers":{"group":"88e3a1a9-c81a-4a72-b678-01ae1cbd57f8","group_index":0,"origin":"gen5268@host","ignore_result":false},"properties":{"reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"}}', '[[1,2],{},{"chord":{"task":"tests.project.total","args":[],"kwargs":{},"options":{"task_id":"chord-body","reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46","group_id":"88e3a1a9-c81a-4a72-b678-01ae1cbd57f8"},"subtask_type":null,"immutable":false}}]', NULL, 'celery', 0, 1, NULL, NULL, 15, '2026-12-25 16:58:47.831562+00', NULL, NULL, '2026-12-25 16:58:47.835477+00', 0, NULL, false, NULL, NULL, 'w@local', 1, 0, 'SUCCESS', '{"status":"SUCCESS","result":3,"traceback":null,"children":[],"date_done":"2026-12-25T16:58:47.841697+00:00","group_id":"88e3a1a9-c81a-4a72-b678-01ae1cbd57f8"}', NULL, '2026-12-25 16:58:47.831562+00', '2026-12-25 16:58:47.839047+00', '2026-12-25 16:58:47.842318+00', NULL);
INSERT INTO taskqueues.jobs VALUES ('queued', 'tests.project.effect', 'queued', '{"headers":{"origin":"gen5268@host","ignore_result":false},"properties":{"reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"}}', '[["queued"],{},{}]', NULL, 'elsewhere', 0, 1, NULL, NULL, 17, '2026-12-25 16:58:47.851053+00', NULL, NULL, '2026-12-25 16:58:47.85295+00', 0, NULL, false, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, '2026-12-25 16:58:47.851053+00', NULL, NULL, NULL);
INSERT INTO taskqueues.jobs VALUES ('routed', 'tests.project.effect', 'pending', '{"headers":{"origin":"gen5268@host","ignore_result":false},"properties":{"reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"}}', '[["routed"],{},{}]', NULL, 'dim.pool=default.os=late.dd7a34e46cd62de449bbb05d66408645', 0, 1, '{"dimensions": {"os": ["late"], "pool": ["default"]}}', NULL, 21, '2026-12-25 16:58:47.921526+00', NULL, NULL, NULL, 0, NULL, false, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, '2026-12-25 16:58:47.921526+00', NULL, NULL, NULL);
INSERT INTO taskqueues.jobs VALUES ('running', 'tests.project.effect', 'running', '{"headers":{"origin":"gen5268@host","ignore_result":false},"properties":{"reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"}}', '[["running","gate"],{},{}]', NULL, 'celery', 0, 1, NULL, NULL, 22, '2026-12-25 16:58:47.923604+00', NULL, NULL, '2026-12-25 16:58:47.937134+00', 0, NULL, false, '105f0271-0a89-4212-99ed-c64fa15d762d', '2026-12-25 16:59:17.939167+00', 'w@local', 1, 0, NULL, NULL, NULL, '2026-12-25 16:58:47.923604+00', '2026-12-25 16:58:47.939167+00', NULL, NULL);
INSERT INTO taskqueues.jobs VALUES ('sliced', 'tests.project.effect', 'pending', '{"headers":{"origin":"gen5268@host","ignore_result":false},"properties":{"reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"}}', '[["sliced"],{},{}]', NULL, 'dim.pool=default.os=none.ef852bce5a45aa8cf18285aaa7e97516', 0, 1, '{"slices": [{"dimensions": {"os": ["none"], "pool": ["default"]}, "expiration": 600.0, "wait_for_capacity": true}, {"dimensions": {"os": ["late"], "pool": ["default"]}, "expiration": 86400.0, "wait_for_capacity": true}]}', 0, 19, '2026-12-25 16:58:47.886444+00', NULL, '2026-12-25 17:08:47.886444+00', NULL, 0, NULL, false, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, '2026-12-25 16:58:47.886444+00', NULL, NULL, NULL);
INSERT INTO taskqueues.jobs VALUES ('01a2ae24-0ce7-76fa-bc5c-2375d9ec619f', 'update-bot-matches', 'succeeded', '{"headers":{"timelimit":[86400,86400],"origin":"gen5300@host","ignore_result":true},"properties":{"reply_to":"c280352a-307e-36c8-b659-d6f6028d3bfb"}}', '[[1,[["os:none","pool:default"]],"2026-12-25T16:58:47.898749+00:00"],{},{}]', NULL, 'update-bot-matches', 0, 1, NULL, NULL, 20, '2026-12-25 16:58:47.916492+00', NULL, NULL, '2026-12-25 16:58:47.922091+00', 0, NULL, false, NULL, NULL, 'w@local', 1, 0, 'SUCCESS', NULL, NULL, '2026-12-25 16:58:47.916492+00', '2026-12-25 16:58:47.929493+00', '2026-12-25 16:58:47.935755+00', NULL);
INSERT INTO taskqueues.jobs VALUES ('01a2ae24-0cfd-7315-af8d-0492fcc555ac', 'update-bot-matches', 'succeeded', '{"headers":{"timelimit":[86400,86400],"origin":"gen5300@host","ignore_result":true},"properties":{"reply_to":"c280352a-307e-36c8-b659-d6f6028d3bfb"}}', '[[2,[["os:late","pool:default"]],"2026-12-25T16:58:47.932793+00:00"],{},{}]', NULL, 'update-bot-matches', 0, 1, NULL, NULL, 23, '2026-12-25 16:58:47.934388+00', NULL, NULL, '2026-12-25 16:58:47.93811+00', 0, NULL, false, NULL, NULL, 'w@local', 1, 0, 'SUCCESS', NULL, NULL, '2026-12-25 16:58:47.934388+00', '2026-12-25 16:58:47.940423+00', '2026-12-25 16:58:47.947709+00', NULL);
INSERT INTO taskqueues.jobs VALUES ('cron-tick-1143097882543512204', 'taskqueues-cron-tick', 'pending', '{"headers":{"timelimit":[86400,86400],"origin":"gen5268@host","ignore_result":true},"properties":{"reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"}}', '[["paused","1143097882543512204"],{},{}]', NULL, 'taskqueues-system', 0, 1, NULL, NULL, 36, '2026-12-26 08:00:00+00', NULL, NULL, NULL, 0, NULL, false, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, '2026-12-25 16:58:48.05905+00', NULL, NULL, NULL);
INSERT INTO taskqueues.jobs VALUES ('01a2ae24-0d86-7f4f-ae48-f78c20c86e10', 'rescan-matching-task-sets', 'pending', '{"headers":{"timelimit":[86400,86400],"origin":"gen5268@host","ignore_result":true},"properties":{"reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"}}', '[["quarantined",1,"+id:quarantined +os:late +pool:default"],{},{}]', NULL, 'rescan-matching-task-sets', 0, 20, NULL, NULL, 37, '2026-12-25 16:58:48.07118+00', NULL, NULL, NULL, 0, NULL, false, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, '2026-12-25 16:58:48.07118+00', NULL, NULL, NULL);
INSERT INTO taskqueues.jobs VALUES ('01a2ae24-0d8e-77fc-86e7-2da39007d90f', 'rescan-matching-task-sets', 'pending', '{"headers":{"timelimit":[86400,86400],"origin":"gen5268@host","ignore_result":true},"properties":{"reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"}}', '[["idle",2,"+id:idle +os:other +pool:farm"],{},{}]', NULL, 'rescan-matching-task-sets', 0, 20, NULL, NULL, 38, '2026-12-25 16:58:48.079341+00', NULL, NULL, NULL, 0, NULL, false, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, '2026-12-25 16:58:48.079341+00', NULL, NULL, NULL);
INSERT INTO taskqueues.jobs VALUES ('keyed', 'tests.project.effect', 'pending', '{"headers":{"origin":"gen5268@host","ignore_result":false},"properties":{"reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"}}', '[["keyed"],{},{}]', '6462924843ed9f9a17803f7b69b2d959e8980b84f0f815bf513900e12d257a92', 'celery', 0, 1, NULL, NULL, 24, '2026-12-25 16:58:48.02328+00', NULL, NULL, NULL, 0, NULL, false, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, '2026-12-25 16:58:48.02328+00', NULL, NULL, NULL);
INSERT INTO taskqueues.jobs VALUES ('delayed', 'tests.project.effect', 'pending', '{"headers":{"origin":"gen5268@host","ignore_result":false},"properties":{"reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"}}', '[["delayed"],{},{}]', NULL, 'celery', 0, 1, NULL, NULL, 25, '2026-12-25 17:13:48.026123+00', NULL, NULL, NULL, 0, NULL, false, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, '2026-12-25 16:58:48.026123+00', NULL, NULL, NULL);
INSERT INTO taskqueues.jobs VALUES ('doomed', 'tests.project.effect', 'pending', '{"headers":{"origin":"gen5268@host","ignore_result":false},"properties":{"reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"}}', '[["doomed"],{},{}]', NULL, 'celery', 0, 1, NULL, NULL, 26, '2026-12-25 17:13:48.027852+00', '2026-12-25 17:03:48.027852+00', '2026-12-25 17:03:48.027852+00', NULL, 0, NULL, false, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, '2026-12-25 16:58:48.027852+00', NULL, NULL, NULL);
INSERT INTO taskqueues.jobs VALUES ('unplaced', 'tests.project.effect', 'pending', '{"headers":{"origin":"gen5268@host","ignore_result":false},"properties":{"reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"}}', '[["unplaced"],{},{}]', NULL, '', 0, 1, '{"slices": [{"dimensions": {"os": ["late"], "pool": ["default"]}, "expiration": 86400.0, "wait_for_capacity": true}]}', -1, 27, '2026-12-25 16:58:48.029548+00', NULL, '2026-12-25 16:58:48.029548+00', NULL, 0, NULL, false, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, '2026-12-25 16:58:48.029548+00', NULL, NULL, NULL);
INSERT INTO taskqueues.jobs VALUES ('errback', 'tests.project.boom', 'pending', '{"headers":{"origin":"gen5268@host","ignore_result":false},"properties":{"reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"}}', '[["errback"],{},{"errbacks":[{"task":"tests.project.on_error","args":[],"kwargs":{},"options":{},"subtask_type":null,"immutable":false}]}]', NULL, 'celery', 0, 1, NULL, NULL, 28, '2026-12-25 16:58:48.031196+00', NULL, NULL, NULL, 0, NULL, false, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, '2026-12-25 16:58:48.031196+00', NULL, NULL, NULL);
INSERT INTO taskqueues.jobs VALUES ('01a2ae24-0d60-767c-a5ed-f0bbfcce3eae', 'tests.project.batched', 'pending', '{"headers":{"origin":"gen5268@host","ignore_result":false},"properties":{"reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"}}', '[["batched 0","session"],{},{}]', NULL, 'celery', 0, 10, NULL, NULL, 29, '2026-12-25 16:58:48.033298+00', NULL, NULL, NULL, 0, NULL, false, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, '2026-12-25 16:58:48.033298+00', NULL, NULL, NULL);
INSERT INTO taskqueues.jobs VALUES ('01a2ae24-0d60-7901-856f-7e1b9028d5bc', 'tests.project.batched', 'pending', '{"headers":{"origin":"gen5268@host","ignore_result":false},"properties":{"reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"}}', '[["batched 1","session"],{},{}]', NULL, 'celery', 0, 10, NULL, NULL, 30, '2026-12-25 16:58:48.033298+00', NULL, NULL, NULL, 0, NULL, false, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, '2026-12-25 16:58:48.033298+00', NULL, NULL, NULL);
INSERT INTO taskqueues.jobs VALUES ('01a2ae24-0d60-7e1e-a603-e863e0bd88e0', 'tests.project.batched', 'pending', '{"headers":{"origin":"gen5268@host","ignore_result":false},"properties":{"reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"}}', '[["batched 2","session"],{},{}]', NULL, 'celery', 0, 10, NULL, NULL, 31, '2026-12-25 16:58:48.033298+00', NULL, NULL, NULL, 0, NULL, false, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, '2026-12-25 16:58:48.033298+00', NULL, NULL, NULL);
INSERT INTO taskqueues.jobs VALUES ('01a2ae24-0d60-714c-bd84-c502dbbdd0dc', 'tests.project.batched', 'pending', '{"headers":{"origin":"gen5268@host","ignore_result":false},"properties":{"reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"}}', '[["batched 3","session"],{},{}]', NULL, 'celery', 0, 10, NULL, NULL, 32, '2026-12-25 16:58:48.033298+00', NULL, NULL, NULL, 0, NULL, false, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, '2026-12-25 16:58:48.033298+00', NULL, NULL, NULL);
INSERT INTO taskqueues.jobs VALUES ('01a2ae24-0d60-721f-a662-f7054b24c0ee', 'tests.project.batched', 'pending', '{"headers":{"origin":"gen5268@host","ignore_result":false},"properties":{"reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"}}', '[["batched 4","session"],{},{}]', NULL, 'celery', 0, 10, NULL, NULL, 33, '2026-12-25 16:58:48.033298+00', NULL, NULL, NULL, 0, NULL, false, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, '2026-12-25 16:58:48.033298+00', NULL, NULL, NULL);
INSERT INTO taskqueues.jobs VALUES ('cron-tick-5725405357563570354', 'taskqueues-cron-tick', 'pending', '{"headers":{"timelimit":[86400,86400],"origin":"gen5268@host","ignore_result":true},"properties":{"reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"}}', '[["hourly","5725405357563570354"],{},{}]', NULL, 'taskqueues-system', 0, 1, NULL, NULL, 34, '2026-12-25 17:58:48.037092+00', NULL, NULL, NULL, 0, NULL, false, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, '2026-12-25 16:58:48.039174+00', NULL, NULL, NULL);
INSERT INTO taskqueues.jobs VALUES ('9665690e-ba50-4c4c-8143-60bd9e9c42f3', 'tests.project.effect', 'pending', '{"headers":{"argsrepr":"[''triggered'']","origin":"gen5268@host","cron_slot":{"__type__":"datetime","__value__":"2026-12-25T16:58:48.046532+00:00"}},"properties":{"reply_to":"b2165d70-3a92-31d9-91a5-bb25aea8cf46"}}', '[["triggered"],{},{}]', NULL, 'celery', 0, 1, NULL, NULL, 35, '2026-12-25 16:58:48.050157+00', NULL, NULL, NULL, 0, NULL, false, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, '2026-12-25 16:58:48.050157+00', NULL, NULL, '["taskqueues-cron-run-ended", "manual", "2026-12-25T16:58:48.046532+00:00", "9665690e-ba50-4c4c-8143-60bd9e9c42f3"]');
INSERT INTO taskqueues.matches VALUES ('quarantined', 2);
INSERT INTO taskqueues.presence VALUES ('worker', 'host', 5301, '{celery,rescan-matching-task-sets,taskqueues-system,update-bot-matches}', '2026-12-25 16:58:46.808505+00', '2026-12-25 16:59:16.808505+00');
INSERT INTO taskqueues.quarantines VALUES ('quarantined', 'a bad disk', '2026-12-25 16:58:48.076948+00');
INSERT INTO taskqueues.queue_sets OVERRIDING SYSTEM VALUE VALUES (1, 1, 'pool:default', '{os:none,pool:default}');
INSERT INTO taskqueues.queue_sets OVERRIDING SYSTEM VALUE VALUES (2, 2, 'pool:default', '{os:late,pool:default}');
INSERT INTO taskqueues.queues OVERRIDING SYSTEM VALUE VALUES (1, 'dim.pool=default.os=none.ef852bce5a45aa8cf18285aaa7e97516', 3681719246, '{"os": ["none"], "pool": ["default"]}', true, '2026-12-25 16:58:47.898749+00', '2026-12-25 22:24:19.323134+00');
INSERT INTO taskqueues.queues OVERRIDING SYSTEM VALUE VALUES (2, 'dim.pool=default.os=late.dd7a34e46cd62de449bbb05d66408645', 3877611878, '{"os": ["late"], "pool": ["default"]}', true, '2026-12-25 16:58:47.932793+00', '2026-12-25 22:12:33.178748+00');
INSERT INTO taskqueues.results VALUES ('cut-off', 'FAILURE', '{"status":"FAILURE","result":{"exc_type":"ValueError","exc_message":["failed"],"exc_module":"builtins"},"traceback":"Traceback (most recent call last):\n  File \"trace.py\", line 564, in trace_task\n    R = retval = fun(*args, **kwargs)\n                 ^^^^^^^^^^^^^^^^^^^^\n  File \"trace.py\", line 883, in __protected_call__\n    return self.run(*args, **kwargs)\n           ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"task.py\", line 51, in body\n    return _as_job(run, lambda: function(*args, **kwargs))\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"task.py\", line 71, in _as_job\n    value = call()\n            ^^^^^^\n  File \"task.py\", line 51, in <lambda>\n    return _as_job(run, lambda: function(*args, **kwargs))\n                                ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"project.py\", line 126, in boom\n    raise ValueError(label)\nValueError: failed\n","children":[],"date_done":"2026-12-25T16:58:46.882028+00:00"}', '2026-12-25 16:58:46.884967+00');
INSERT INTO taskqueues.results VALUES ('group:saved-group', 'SUCCESS', '{"status":"SUCCESS","result":[["saved-group",null],[[["20dfc2e9-11db-481f-be41-0ecee68e3da1",null],null],[["a71d8576-b0f8-45fe-9ec4-a3c4adec9417",null],null]]]}', '2026-12-25 16:58:47.772475+00');
INSERT INTO taskqueues.results VALUES ('plain', 'SUCCESS', '{"status":"SUCCESS","result":"plain","traceback":null,"children":[],"date_done":"2026-12-25T16:58:47.807234+00:00"}', '2026-12-25 16:58:47.807749+00');
INSERT INTO taskqueues.revisions VALUES ('0001', '0001');
INSERT INTO taskqueues.revisions VALUES ('0002', '0001');
INSERT INTO taskqueues.revisions VALUES ('0003', '0001');
SELECT pg_catalog.setval('taskqueues.queue_sets_id_seq', 2, true);
SELECT pg_catalog.setval('taskqueues.queues_id_seq', 2, true);
SELECT pg_catalog.setval('taskqueues.rescan_counters', 2, true);
SELECT pg_catalog.setval('taskqueues.tickets', 38, true);
ALTER TABLE ONLY public.counters
    ADD CONSTRAINT counters_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.deferred
    ADD CONSTRAINT deferred_value_key UNIQUE (value) DEFERRABLE INITIALLY DEFERRED;
ALTER TABLE ONLY taskqueues.alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY taskqueues.bots
    ADD CONSTRAINT bots_pkey PRIMARY KEY (id);
ALTER TABLE ONLY taskqueues.chord_members
    ADD CONSTRAINT chord_members_pkey PRIMARY KEY (chord_id, member_id);
ALTER TABLE ONLY taskqueues.cron_slots
    ADD CONSTRAINT cron_slots_pkey PRIMARY KEY (name, slot);
ALTER TABLE ONLY taskqueues.crons
    ADD CONSTRAINT crons_pkey PRIMARY KEY (name);
ALTER TABLE ONLY taskqueues.cursors
    ADD CONSTRAINT cursors_pkey PRIMARY KEY (name, scope);
ALTER TABLE ONLY taskqueues.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY taskqueues.matches
    ADD CONSTRAINT matches_pkey PRIMARY KEY (bot_id, queue_id);
ALTER TABLE ONLY taskqueues.presence
    ADD CONSTRAINT presence_pkey PRIMARY KEY (role, host, pid);
ALTER TABLE ONLY taskqueues.quarantines
    ADD CONSTRAINT quarantines_pkey PRIMARY KEY (bot_id);
ALTER TABLE ONLY taskqueues.queue_sets
    ADD CONSTRAINT queue_sets_pkey PRIMARY KEY (id);
ALTER TABLE ONLY taskqueues.queues
    ADD CONSTRAINT queues_name_key UNIQUE (name);
ALTER TABLE ONLY taskqueues.queues
    ADD CONSTRAINT queues_pkey PRIMARY KEY (id);
ALTER TABLE ONLY taskqueues.results
    ADD CONSTRAINT results_pkey PRIMARY KEY (id);
ALTER TABLE ONLY taskqueues.revisions
    ADD CONSTRAINT revisions_pkey PRIMARY KEY (revision);
CREATE INDEX bots_pairs ON taskqueues.bots USING gin (pairs) WITH (fastupdate=off);
CREATE INDEX chord_members_member ON taskqueues.chord_members USING btree (member_id);
CREATE INDEX cron_slots_history ON taskqueues.cron_slots USING btree (closed_at) WHERE (closed_at IS NOT NULL);
CREATE INDEX cron_slots_open ON taskqueues.cron_slots USING btree (name, state, slot) WHERE (closed_at IS NULL);
CREATE INDEX jobs_ended ON taskqueues.jobs USING btree (state, ended_at) WHERE (ended_at IS NOT NULL);
CREATE UNIQUE INDEX jobs_key ON taskqueues.jobs USING btree (key_digest) WHERE (key_digest IS NOT NULL);
CREATE INDEX jobs_pending ON taskqueues.jobs USING btree (queue, priority, due_at, ticket) WHERE (state = 'pending'::text);
CREATE INDEX jobs_queued ON taskqueues.jobs USING btree (queue, priority, queued_at) WHERE (state = 'queued'::text);
CREATE INDEX jobs_review ON taskqueues.jobs USING btree (review_at) WHERE (review_at IS NOT NULL);
CREATE INDEX jobs_running ON taskqueues.jobs USING btree (queue) WHERE (state = 'running'::text);
CREATE INDEX matches_queue ON taskqueues.matches USING btree (queue_id);
CREATE INDEX queue_sets_queue ON taskqueues.queue_sets USING btree (queue_id);
CREATE INDEX queue_sets_scope ON taskqueues.queue_sets USING btree (scope, id);
CREATE INDEX queues_expiry ON taskqueues.queues USING btree (expires_at, id);
CREATE INDEX queues_unscanned ON taskqueues.queues USING btree (id) WHERE (NOT scanned);
CREATE INDEX results_stored ON taskqueues.results USING btree (stored_at);
ALTER TABLE ONLY taskqueues.chord_members
    ADD CONSTRAINT chord_members_chord_id_fkey FOREIGN KEY (chord_id) REFERENCES taskqueues.jobs(id) ON DELETE CASCADE;
ALTER TABLE ONLY taskqueues.cron_slots
    ADD CONSTRAINT cron_slots_name_fkey FOREIGN KEY (name) REFERENCES taskqueues.crons(name) ON DELETE CASCADE;
ALTER TABLE ONLY taskqueues.matches
    ADD CONSTRAINT matches_bot_id_fkey FOREIGN KEY (bot_id) REFERENCES taskqueues.bots(id) ON DELETE CASCADE;
ALTER TABLE ONLY taskqueues.matches
    ADD CONSTRAINT matches_queue_id_fkey FOREIGN KEY (queue_id) REFERENCES taskqueues.queues(id) ON DELETE CASCADE;
ALTER TABLE ONLY taskqueues.queue_sets
    ADD CONSTRAINT queue_sets_queue_id_fkey FOREIGN KEY (queue_id) REFERENCES taskqueues.queues(id) ON DELETE CASCADE;
