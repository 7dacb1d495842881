"""`python -m` in a real process, forked from one that has already imported Dopamine."""

import concurrent.futures
import multiprocessing
import os
import runpy
import sys

_CONTEXT = multiprocessing.get_context("forkserver")
# Not the plugin, which each command must import as it would for a user.
_CONTEXT.set_forkserver_preload(["dopamine.discrete_domains.run_experiment", "tests.forked"])


class Process:
    """As much of `subprocess.Popen` as the tests use, with both streams in `stdout`."""

    def __init__(self, module, arguments, cwd=".", before=None):
        reader, writer = _CONTEXT.Pipe(duplex=False)
        call = (module, arguments, os.path.abspath(cwd), dict(os.environ), writer, before)
        self._process = _CONTEXT.Process(target=_main, args=call)
        self._process.start()
        self.pid, self.stdout = self._process.pid, open(os.dup(reader.fileno()))  # noqa: SIM115
        self.kill, self.terminate = self._process.kill, self._process.terminate
        reader.close()
        writer.close()

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def send_signal(self, number):
        os.kill(self.pid, number)

    def communicate(self, timeout=None):
        with concurrent.futures.ThreadPoolExecutor() as pool:
            output = pool.submit(self.stdout.read)
            self._process.join(timeout)
            if self.returncode is None:
                self.kill()
                raise TimeoutError(output.result())
        return output.result(), None


def _main(module, arguments, cwd, environment, pipe, before):
    os.chdir(cwd)
    os.environ.update(environment)
    for stream in (1, 2):
        os.dup2(pipe.fileno(), stream)
    sys.argv[1:], sys.path[:0] = arguments, [cwd]
    if before:
        before()
    try:
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    except Exception:
        sys.excepthook(*sys.exc_info())
        sys.exit(1)
