"""Names what Trialyard and the keeper agree on.

A request is its length, and then a marshalled tuple of its kind and arguments. A reply is a line with its kind, a
status and a length, and then that many bytes. Replies are not marshalled, so that Trialyard need not trust them.
Descriptors travel on a second socket, each set before the request or the reply that it belongs to.
"""

FOLDER = "/task"
MADE_UP = ("/etc/passwd", "/etc/group", "/etc/hosts", "/run/pyvenv.cfg")
LENGTH_BYTES = 8

# The kinds of request. STOP ends the command that is running, if any, and has no reply.
START = "start"
RUN = "run"
READ = "read"
WRITE = "write"
ADD = "add"
STOP = "stop"
SHARE = "share"  # answered with a descriptor of the folders, for a program's keeper
# These are for a program's keeper.
LINK = "link"
LISTEN = "listen"  # answered with a socket
PROGRAM = "program"  # comes with the three standard streams

# The kinds of reply. That of a command which has reached a limit is the limit's name.
DONE = "done"
REFUSED = "refused"
TIME = "time"
MEMORY = "memory"
OUTPUT = "output"
DISK = "disk"
