"""Running a system task with the custom headers of the job that it acts for.

Packages such as tenant-schemas-celery put a job's tenant into a header, and select that tenant in
`task_prerun`. A system task that calls the job's errbacks, or sends its chord's body, must have the
header too. The store cannot add it, so the task sends itself once more.
"""

from celery import Task
from celery.app.task import Context

from taskqueues.errors import GARBLED
from taskqueues.model.messages.envelope import call_of, without_arguments
from taskqueues.model.records import Payload
from taskqueues.store.system import SYSTEM_QUEUE

_MARK = "taskqueues_on_behalf"


def resend_with_headers_of(job: Payload, task: Task, *args: object) -> bool:
    """Enqueue the running task with these arguments and the job's headers, if it needs any."""
    if task.request.get(_MARK):
        return False
    try:
        request = call_of(without_arguments(job)).request
    except GARBLED:
        return False
    if headers := Context(request).headers:
        task.apply_async(args, headers={**headers, _MARK: True}, queue=SYSTEM_QUEUE)
    return bool(headers)
