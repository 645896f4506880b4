import torch
from layers import make

torch.autograd.set_detect_anomaly(True)
x, y = torch.randn(128, 32), torch.randint(4, (128,))
net = make()
sgd = torch.optim.SGD(net.parameters(), lr=0.01)
for _ in range(5000):
    loss = torch.nn.functional.cross_entropy(net(x), y)
    sgd.zero_grad()
    loss.backward()
    sgd.step()
