"""Saved graphs keep their meaning.

Each line of `saved_graphs.jsonl` is a `restride::call` node as commit 776ea74 recorded it, with the
tensors that it was given and the result that it then gave. A tensor is a dtype, a shape and bytes.
"""

import json
from pathlib import Path

import pytest
import torch

import restride as rs

LINES = Path(__file__).with_name("saved_graphs.jsonl").read_text().splitlines()
NODES = [json.loads(line) for line in LINES]


def tensor(dtype, shape, data):
    return torch.frombuffer(bytearray.fromhex(data), dtype=getattr(torch, dtype)).view(shape)


def graph_of(node):
    graph = torch.fx.Graph()
    inputs = [graph.placeholder(f"x{at}") for at in range(len(node["tensors"]))]
    fields = node["call"], node["extents"], getattr(torch, node["dtype"]), node["shape"]
    graph.output(graph.call_function(torch.ops.restride.call.default, (inputs, *fields)))
    return torch.fx.GraphModule(torch.nn.Module(), graph)


@pytest.fixture(autouse=True)
def _operator_is_defined():
    rs.copy(torch.zeros(1))


@pytest.mark.usefixtures("mode")
@pytest.mark.parametrize("node", NODES, ids=lambda node: json.loads(node["call"])[0])
def test_a_saved_call_gives_what_it_gave(node):
    inputs, expected = [tensor(*given) for given in node["tensors"]], tensor(*node["result"])
    graph = graph_of(node)
    y, outline = graph(*inputs), graph(*[x.to("meta") for x in inputs])
    assert (y.shape, y.dtype) == (outline.shape, outline.dtype) == (expected.shape, expected.dtype)
    if "Extremes" in json.loads(node["call"]):  # Only later nodes read these, and take -0 for 0.
        y, expected = y + 0, expected + 0
    assert y.flatten().view(torch.uint8).tolist() == expected.flatten().view(torch.uint8).tolist()


@pytest.mark.parametrize("name", ["copy", "flip", "concat", "unstack", "fold", "patches"])
def test_call_is_the_only_operator(name):
    assert hasattr(torch.ops.restride, "call")
    assert not hasattr(torch.ops.restride, name)
