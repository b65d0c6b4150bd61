"""An app with no tasks, which the `taskqueues` command uses when it is given no `-A`."""

from taskqueues.app import App

app = App("taskqueues")
