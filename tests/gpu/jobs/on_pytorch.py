from job import block_size, finish, require_torch, run

torch = require_torch()
# NVIDIA's cuBLAS does not run on the simulated driver.
HAS_CUBLAS = "Simulated" not in torch.cuda.get_device_name()


def report(result):
    torch.cuda.synchronize()
    reserved, allocated = torch.cuda.memory_reserved(), torch.cuda.memory_allocated()
    finish(result=result, pool="libc10_cuda", pool_bytes=reserved, tensor_bytes=allocated)


def train(keep):
    torch.manual_seed(1)
    weights = torch.randn(256, 256).cuda().requires_grad_()
    inputs = torch.randn(256, 256).cuda()
    optimizer = torch.optim.SGD([weights], lr=0.01, momentum=0.9)
    history = []
    for _ in range(400):
        loss = (inputs @ weights if HAS_CUBLAS else inputs * weights).sin().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        history.append(keep(loss))
    report(weights.detach().cpu().sum().item())


def healthy():
    train(lambda loss: loss.item())


def leak():
    train(lambda loss: loss)


def capture():
    source, target = torch.arange(8.0).cuda(), torch.empty(8, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        target.copy_(source)
        target += source * 2
    graph.replay()
    report(target.tolist())


def exhaust():
    block = block_size(torch.cuda.mem_get_info()[0])
    kept = []
    try:
        while True:
            torch.empty(4 * block, dtype=torch.uint8, device="cuda")
            kept.append(torch.ones(block, dtype=torch.uint8, device="cuda"))
    except torch.cuda.OutOfMemoryError:
        finish(1, kept=block * len(kept))


run(healthy, leak, capture, exhaust)
