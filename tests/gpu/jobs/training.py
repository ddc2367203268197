"""Healthy jobs as people write them, each with Python's whole teardown."""

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from job import require, require_torch, run, tell

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
torch = require_torch()
torch.manual_seed(1)
torch.backends.cudnn.deterministic = True
nn = torch.nn


def perceptron():
    return nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.LayerNorm(256), nn.Linear(256, 64)).cuda()


def fit(model, steps=200):
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(steps):
        inputs = torch.randn(32, 64, device="cuda")
        loss = (model(inputs) - inputs).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss.item()


def convolutions():
    """cuDNN, mixed precision, forked loader workers, pinned batches and checkpoints."""
    model = require("torchvision").models.resnet18(num_classes=10).cuda()
    data = torch.utils.data.TensorDataset(torch.randn(512, 3, 64, 64), torch.randint(10, (512,)))
    loader = torch.utils.data.DataLoader(data, batch_size=32, num_workers=2, pin_memory=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    scaler = torch.amp.GradScaler()
    for _ in range(12):
        for images, labels in loader:
            with torch.autocast("cuda"):
                loss = nn.functional.cross_entropy(model(images.cuda(non_blocking=True)), labels.cuda())
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        with tempfile.TemporaryFile() as file:
            torch.save(model.state_dict(), file)
    tell(result=loss.item())


def generation():
    """A language model, whose cache of keys and values grows with each token."""
    transformers = require("transformers")
    config = transformers.GPT2Config(n_layer=4, n_embd=256, n_head=4)
    model = transformers.GPT2LMHeadModel(config).cuda().bfloat16().eval()
    prompt = torch.randint(1000, (4, 16), device="cuda")
    tell(result=model.generate(prompt, min_new_tokens=300, max_new_tokens=300, pad_token_id=0).sum().item())


def compiled():
    """Inductor's pool of compilers, Triton, and CUDA graphs."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        tell(result=round(fit(torch.compile(perceptron(), mode="reduce-overhead")), 2))


def profiled():
    """PyTorch's profiler, and so CUPTI."""
    with torch.profiler.profile() as profile:
        loss = fit(perceptron(), steps=20)
    kernels = sum(event.device_type == torch.autograd.DeviceType.CUDA for event in profile.events())
    tell(result=[loss, kernels])


def serving():
    """Threads with a stream each, and requests of many sizes."""
    model = perceptron()
    requests = [torch.randn(1 + 37 * i % 500, 64) for i in range(600)]

    @torch.inference_mode()
    def answer(request):
        with torch.cuda.stream(torch.cuda.Stream()):
            return model(request.pin_memory().cuda(non_blocking=True)).sum().item()

    torch.cuda.synchronize()
    with ThreadPoolExecutor(4) as pool:
        tell(result=sum(pool.map(answer, requests)))


def add_up(tensors, sums):
    while (tensor := tensors.get()) is not None:
        sums.put(tensor.sum().item())
        del tensor


def sharing():
    """Tensors go to a spawned process through CUDA's IPC."""
    context = torch.multiprocessing.get_context("spawn")
    tensors, sums = context.Queue(), context.Queue()
    worker = context.Process(target=add_up, args=(tensors, sums))
    worker.start()
    total = 0
    for step in range(100):
        tensors.put(torch.full((1 << 18,), step, device="cuda"))
        total += sums.get()
    tensors.put(None)
    worker.join()
    tell(result=total)


def stream_ordered():
    """Run with PyTorch's cudaMallocAsync backend."""
    tell(result=[fit(perceptron()), torch.cuda.get_allocator_backend()])


def batch_search():
    """Halves a request until it fits."""
    size = 1 << 42
    while True:
        try:
            torch.empty(size, dtype=torch.uint8, device="cuda")
            break
        except torch.cuda.OutOfMemoryError:
            size //= 64
    tell(result=fit(perceptron()))


def long_steps():
    """The host is always waiting for the device, for longer in all than GPUTRACE_STALL."""
    values = torch.ones(8, device="cuda")
    end = time.monotonic() + 20
    while time.monotonic() < end:
        torch.cuda._sleep(500_000_000)
        total = values.sum().item()
    tell(result=total)


def lightning():
    library = require("lightning")

    class Model(library.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = perceptron()

        def training_step(self, inputs):
            loss = (self.layers(inputs) - inputs).square().mean()
            self.log("loss", loss, on_epoch=True)
            return loss

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    loader = torch.utils.data.DataLoader(torch.randn(2048, 64), batch_size=32, num_workers=2, pin_memory=True)
    with tempfile.TemporaryDirectory() as folder:
        alone = require("lightning.pytorch.plugins.environments").LightningEnvironment()
        trainer = library.Trainer(max_epochs=5, devices=1, default_root_dir=folder, plugins=[alone])
        trainer.fit(Model(), loader)
    print()
    tell(result=trainer.callback_metrics["loss"].item())


if __name__ == "__main__":
    run(
        convolutions,
        generation,
        compiled,
        profiled,
        serving,
        sharing,
        stream_ordered,
        batch_search,
        long_steps,
        lightning,
    )
