// A worker that has only the gateway's URL and a token. It runs one job at a time.
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";

const { TASKQUEUES_GATEWAY_URL: url, TASKQUEUES_TOKEN: token } = process.env;

// Each gets a job's args and kwargs, and a signal that aborts when it is to stop.
const tasks = {
  async count_words([text], { seconds = 0 }, signal) {
    await sleep(seconds * 1000, null, { signal }); // stands for slow work
    return text.match(/\S+/g)?.length ?? 0;
  },
  describe: ([count]) => `${count} words`,
};

// Repeats the request until a gateway answers. Returns null if the attempt is no longer ours.
async function post(path, body) {
  const request = {
    method: "POST",
    headers: { Authorization: `Bearer ${token}` },
    body: JSON.stringify(body),
  };
  for (; ; await sleep(500 + Math.random() * 1000)) {
    let status, text;
    try {
      const signal = AbortSignal.timeout(45_000);
      const response = await fetch(`${url}/v1/${path}`, { ...request, signal });
      [status, text] = [response.status, await response.text()];
    } catch (error) {
      text = error.cause ?? error;
    }
    if (status === 200) return JSON.parse(text);
    if (status === 409) return null;
    if (status < 500 && status !== 408 && status !== 429) throw new Error(`${status} ${text}`);
    console.error(`Waiting for the gateway: ${status ?? text}`);
  }
}

async function run({ attempt, id, task, args, kwargs, lease_seconds }) {
  const stop = new AbortController();
  let timer;
  async function renew() {
    const answer = await post(`attempts/${attempt}/renew`, {});
    if (!answer || answer.stopping) stop.abort();
    if (!stop.signal.aborted) timer = setTimeout(renew, (lease_seconds * 1000) / 3);
  }
  const end = (body) => post(`attempts/${attempt}/end`, body);

  await renew(); // the first renewal tells the gateway that the job has arrived
  try {
    stop.signal.throwIfAborted();
    console.log(`Started ${id}`);
    await end({ result: (await tasks[task](args, kwargs, stop.signal)) ?? null });
  } catch (error) {
    // This also reports a result that the gateway has refused. Add retry_in to ask for a retry.
    await end(stop.signal.aborted ? { outcome: "cancelled" } : { error: `${error?.stack ?? error}` });
  }
  console.log(`${stop.signal.aborted ? "Stopped" : "Ended"} ${id}`);
  stop.abort();
  clearTimeout(timer);
}

const claim = { bot: `${hostname()}-${process.pid}`, tasks: Object.keys(tasks), wait: 30 };
for (;;) {
  const { attempts } = await post("claims", claim);
  for (const attempt of attempts) await run(attempt);
}
