from taskqueues.cli import main

main(prog_name="taskqueues")
