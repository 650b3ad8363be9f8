"""The program that a guest runs. Any Python 3 can read it, so that one that is too old can say so.

Its arguments are this package's folder, the worker's process id, two descriptors, and folders for `sys.path`.
"""

import os
import socket
import sys


def main(folder: str, worker: str, channel: str, progress: str, *path: str) -> None:
    def refuse(problem: str) -> None:
        os.write(int(channel), (problem + "\n").encode())
        sys.exit(1)

    if tuple(sys.version_info) < (3, 7):
        refuse("it is Python " + sys.version.split()[0] + ", and 3.7 or later is needed")
    import importlib.util

    # By its location, since the folder around it may hold the server's own NumPy.
    spec = importlib.util.spec_from_file_location("gymwire_guest", os.path.join(folder, "__init__.py"))
    assert spec is not None
    sys.modules["gymwire_guest"] = importlib.util.module_from_spec(spec)
    sys.path[:] = [entry for entry in sys.path if entry]
    from gymwire_guest.lifetime import die_with

    die_with(int(worker))
    try:
        from gymwire_guest.serving import serve
    except ModuleNotFoundError as error:
        refuse("the package " + repr(error.name) + " is not installed for it")
    except Exception as error:
        refuse(repr(error))
    sys.path.extend(path)
    connected = socket.socket(fileno=int(channel))
    # The worker must see the channel close when this process dies, whatever children it has.
    connected.set_inheritable(False)
    os.register_at_fork(after_in_child=lambda: os.dup2(os.open(os.devnull, os.O_RDONLY), connected.fileno()))
    connected.sendall(b"\n")
    serve(connected, int(progress))


if __name__ == "__main__":
    main(*sys.argv[1:])
