"""DistributedDataParallel on two local processes, each of which runs this file."""

import json
import os
import subprocess
import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel


class Network(nn.Sequential):
    """Dynamo compiles no frame of PyTorch's own, so this has a `forward`."""

    def forward(self, x):
        for layer in self:
            x = layer(x)
        return x


def train(rank, is_compiled):
    torch.manual_seed(0)
    net = Network(
        nn.Conv2d(2, 8, 3),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(128, 600),
        nn.Tanh(),
        nn.Linear(600, 512),
        nn.Tanh(),
        nn.Linear(512, 3),
    )
    # Dynamo cuts the graph where a bucket ends, which here is before the largest layer.
    parallel = DistributedDataParallel(net, bucket_cap_mb=1)
    call = torch.compile(parallel, backend="tracejit") if is_compiled else parallel
    optimizer = torch.optim.SGD(net.parameters(), lr=0.05, momentum=0.9)
    torch.manual_seed(rank + 1)
    losses, nodes = [], set()
    for _ in range(20):
        x = torch.randn(8, 2, 6, 6)
        y = call(x)
        loss = F.cross_entropy(y, x[:, 0, 0, :3].argmax(1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        nodes.add(y.grad_fn.name())
    return {"losses": losses, "bias": net[4].bias.tolist(), "nodes": list(nodes)}


def error_after_collective(rank, collective):
    """The ranks differ in one element, of which the back end keeps no sample."""
    torch.manual_seed(0)
    net, x = Network(nn.Linear(64, 64)).requires_grad_(False), torch.ones(2, 64)
    net[0].weight[0, 50] = rank + 1
    call = torch.compile(net, backend="tracejit")
    call(x)
    collective(net[0].weight)
    return (call(x) - net(x)).abs().max().item()


def test_twenty_steps_give_eagers_losses_and_collectives_are_noticed(tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    processes = [
        subprocess.Popen([sys.executable, __file__, str(rank), tmp_path], env=environment)
        for rank in range(2)
    ]
    try:
        assert [process.wait(600) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    for eager, ours, errors in ranks:
        assert max(errors) < 1e-4
        assert ours["nodes"] == ["CompiledByTracejitBackward"]
        for key in "losses", "bias":
            torch.testing.assert_close(ours[key], eager[key], rtol=1e-4, atol=1e-5)
    assert ranks[0][1]["bias"] == ranks[1][1]["bias"] and ranks[0][1]["losses"] != ranks[1][1]["losses"]


if __name__ == "__main__":
    rank, folder = int(sys.argv[1]), sys.argv[2]
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    collectives = [lambda weight: dist.broadcast(weight, 0), dist.all_reduce]
    results = [train(rank, False), train(rank, True), [error_after_collective(rank, f) for f in collectives]]
    dist.destroy_process_group()
    with open(f"{folder}/{rank}.json", "w") as file:
        json.dump(results, file)
