"""Start snakemake, dvc and their jobs from a process that has imported their libraries already.

Those imports take most of a small study's time. The commands and capswitch itself still load and
run as usual. A study has this file as its `sitecustomize`, which makes Python the client.
"""

import json
import os
import socket
import sys

ADDRESS_VARIABLE = "CAPSWITCH_TEST_FORK_SERVER"
MODULES = ("capswitch.provenance.worker", "capswitch.tracking.tracker")
COMMANDS = ("/snakemake", "/dvc", "/capswitch")


def hand_over(address, arguments):
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"!"], [0, 1, 2])
        server.sendall(json.dumps([arguments, os.getcwd(), dict(os.environ)]).encode() + b"\n")
        status = server.recv(1)
    os._exit(status[0] if status else 1)


def take_over(client):
    import runpy
    import traceback

    for number, descriptor in enumerate(socket.recv_fds(client, 1, 3)[1]):
        os.dup2(descriptor, number)
        os.close(descriptor)
    arguments, folder, environment = json.loads(client.makefile().readline())
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.path.insert(0, environment["PYTHONPATH"])
    is_module = arguments[0] == "-m"
    sys.argv = arguments[is_module:]
    status = 0
    try:
        if is_module:
            runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(arguments[0], run_name="__main__")
    except SystemExit as leaving:
        if isinstance(leaving.code, str):
            print(leaving.code, file=sys.stderr)
        status = int(bool(leaving.code))
    except BaseException:
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    sys.stderr.flush()
    client.send(bytes([status]))
    os._exit(0)


def serve(address):
    import gc
    import importlib
    import signal

    libraries = (
        "torch h5py pandas PIL.Image pydantic.main ruamel.yaml safetensors.torch tqdm "
        "pycocoevalcap.cider.cider snakemake.cli snakemake.workflow matplotlib.figure "
        "snakemake.api psutil dvc.cli.parser dvc.repo.reproduce dvc.repo.experiments.run "
        "scmrepo.git.backend.pygit2 mlflow.store.tracking.sqlalchemy_store alembic.command "
        "transformers.modeling_utils transformers.models.auto.processing_auto "
        "transformers.models.auto.modeling_auto matplotlib.backends.backend_pdf scipy.stats"
    )
    os.environ["MLFLOW_LOGGING_LEVEL"] = "WARNING"  # which it reads as it is imported
    for name in libraries.split():
        importlib.import_module(name)
    sys.modules["snakemake.cli"].get_argument_parser()  # which loads its plugins
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        print("ready", flush=True)
        while True:
            with listener.accept()[0] as client:
                if os.fork() == 0:
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    take_over(client)


if __name__ == "__main__":
    serve(sys.argv[1])
elif __name__ == "sitecustomize" and ADDRESS_VARIABLE in os.environ:
    given = sys.orig_argv[1:]
    if given[0].endswith(COMMANDS) or (given[0] == "-m" and given[1] in MODULES):
        hand_over(os.environ[ADDRESS_VARIABLE], given)
