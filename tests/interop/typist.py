"""Runs a command on a terminal, and types at it: typist.py STEPS COMMAND...

STEPS is a JSON list of [awaited, keys]. Each waits for new output with that text, then types the keys. This prints all
that the terminal got, and exits as the command does.
"""

import contextlib
import json
import os
import pty
import sys
import termios

if __name__ == "__main__":
    steps = json.loads(sys.argv[1])
    pid, terminal = pty.fork()
    if pid == 0:
        termios.tcsetwinsize(0, (40, 200))
        os.execv(sys.argv[2], sys.argv[2:])
    unread = b""
    # Linux reports the end of a terminal as an error.
    with contextlib.suppress(OSError):
        while output := os.read(terminal, 65536):
            os.write(1, output)
            unread += output
            if steps and steps[0][0].encode() in unread:
                os.write(terminal, steps.pop(0)[1].encode())
                unread = b""
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
