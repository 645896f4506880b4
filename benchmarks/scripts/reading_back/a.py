import torch
from torch import nn

x, y = torch.randn(512, 32), torch.randint(4, (512,))
net = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 4))
sgd, right = torch.optim.SGD(net.parameters(), lr=0.01), 0
for _ in range(3000):
    scores = net(x)
    sgd.zero_grad()
    nn.functional.cross_entropy(scores, y).backward()
    sgd.step()
    for row in range(len(x)):
        right += scores[row].argmax().item() == y[row].item()
