"""The wall time of a training step, in nanoseconds."""

import statistics
import time

from job import require, require_torch, run, tell

torch = require_torch()


def time_steps(model, loss_of, steps):
    optimizer = torch.optim.AdamW(model.parameters())

    def a_round():
        start = time.perf_counter_ns()
        for _ in range(steps):
            with torch.autocast("cuda", torch.bfloat16):
                loss = loss_of()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        torch.cuda.synchronize()
        return (time.perf_counter_ns() - start) / steps

    a_round()
    return statistics.median(a_round() for _ in range(5))


def perceptron():
    """The device is nearly idle, so each of the host's nanoseconds counts."""
    model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(3))).cuda()
    inputs = torch.randn(32, 256, device="cuda")
    return time_steps(model, lambda: model(inputs).square().mean(), 200)


def resnet50():
    model = require("torchvision").models.resnet50().cuda()
    images = torch.randn(128, 3, 224, 224, device="cuda")
    return time_steps(model, lambda: model(images).square().mean(), 4)


def transformer():
    """Of the size of GPT-2."""
    layer = torch.nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True, device="cuda")
    model = torch.nn.TransformerEncoder(layer, 12)
    tokens = torch.randn(16, 1024, 768, device="cuda")
    return time_steps(model, lambda: model(tokens).square().mean(), 4)


def timing():
    tell(**{model.__name__: model() for model in (perceptron, resnet50, transformer)})


run(timing)
