"""The app that the commands serve when there is no `-A`."""

from taskqueues.app import App

app = App("taskqueues")
