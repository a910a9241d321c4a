"""Train a small PyTorch network whose last layer is solved in closed form at every step."""

import torch

import arrayfit as af

torch.manual_seed(0)
X = 4 * torch.rand(1000, 2) - 2
y = torch.sin(2 * X[:, 0]) * X[:, 1]
X_train, X_test, y_train, y_test = af.split(X, y)

features = torch.nn.Sequential(torch.nn.Linear(2, 16), torch.nn.Tanh())
optimizer = torch.optim.Adam(features.parameters(), lr=0.05)

losses = []
for _ in range(300):
    hidden = features(X_train)
    loss = af.fit(hidden, y_train, penalty=af.Ridge(0.01)).score(hidden, y_train).mse
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())

with torch.no_grad():
    last_layer = af.fit(features(X_train), y_train, penalty=af.Ridge(0.01))
    r2 = last_layer.score(features(X_test), y_test).r2
print(f"training MSE from {losses[0]:.4f} to {losses[-1]:.4f}; test R² {r2:.4f}")
