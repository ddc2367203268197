import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
data = TensorDataset(torch.randn(512, 1, 8, 8), torch.randint(4, (512,)))
model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 4))
optimizer = torch.optim.Adam(model.parameters())
for _ in range(8):
    for inputs, targets in DataLoader(data, batch_size=16, num_workers=2, multiprocessing_context="fork"):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), targets)
        loss.backward()
        optimizer.step()
print(f"{loss.item():.4f}")
