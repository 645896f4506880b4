import torch
from torch import nn

torch.set_num_threads(48)
x, y = torch.randn(256, 256), torch.randn(256, 8)
net = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 8))
sgd = torch.optim.SGD(net.parameters(), lr=0.01)
for _ in range(5000):
    sgd.zero_grad()
    (net(x) - y).square().mean().backward()
    sgd.step()
