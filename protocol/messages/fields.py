"""The kinds of string that a message can hold.

Every string field of a message is declared with one of these types, and a test fails on a bare `str`. On the
wire they are all plain strings. The type tells `gr/client/hosts/translation.py` what to change when the
message goes to another host, or comes from one.
"""

from typing import Annotated, Literal

Meaning = Literal[
    "verbatim", "session_ref", "name", "local_path", "local_only", "routed_id", "session_label", "host_name"
]

# Any text that is the same on every host, such as a prompt or a branch. A path in a reply is verbatim too.
Verbatim = Annotated[str, "verbatim"]

# These are changed in a request to another host.

# The name or id of an existing session. Its `HOST:` prefix is removed, and another host's is an error.
SessionRef = Annotated[str, "session_ref"]
# A name that need not be a session's yet. The host's own `HOST:` prefix is removed.
Name = Annotated[str, "name"]
# A path on the client's machine. It is mapped through `hosts.NAME.repos`.
LocalPath = Annotated[str, "local_path"]
# A value that is useless on another machine. None is sent in its place.
LocalOnly = Annotated[str, "local_only"]

# These are changed in a reply or an event from another host.

# The id of a session or an approval. It gains a `HOST:` prefix, which routes later requests to that host.
RoutedId = Annotated[str, "routed_id"]
# A session's name. It gains a `HOST:` prefix in text for people, but not in JSON.
SessionLabel = Annotated[str, "session_label"]
# The host that the message came from. The client fills it in.
HostName = Annotated[str, "host_name"]
