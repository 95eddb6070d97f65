import os

import nbformat
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient

from farm import eventually, is_running
from processes import PACKAGES, PATIENCE
from tools.paths import ROOT


def test_the_farm_notebook_runs_twice_in_one_kernel(tmp_path):
    notebook = nbformat.read(ROOT / "examples/device_farm.ipynb", as_version=4)
    nbformat.validate(notebook)
    code = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    # The first pass stops short of closing anything, and the second is followed by a farm that is
    # left running.
    sources = [*code[:-1], *code, code[0], code[1], "print(tracker.pid, *(s.pid for s in servers))"]
    notebook.cells = [nbformat.v4.new_code_cell(source) for source in sources]

    kernel = AsyncKernelManager(kernel_name="python3", transport="ipc", ip=str(tmp_path / "kernel"))
    NotebookClient(notebook, km=kernel, timeout=PATIENCE, startup_timeout=PATIENCE).execute(
        cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(PACKAGES)}, cleanup_kc=True
    )

    outputs = [output for cell in notebook.cells for output in cell.outputs]
    tables = "".join(output.get("data", {}).get("text/html", "") for output in outputs)
    assert "<td>board</td><td>2</td><td>2</td>" in tables
    assert "<td>board</td><td>2</td><td>1</td>" in tables
    children = [int(pid) for pid in outputs[-1].text.split()]
    assert len(children) == 3
    eventually(lambda: not any(map(is_running, children)))
