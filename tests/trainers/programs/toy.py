"""A model of a million weights, and data that depends only on the step."""

import torch

WIDTH = 512
LAYERS = 4


def make_model():
    torch.manual_seed(0)
    layers = [(torch.nn.Linear(WIDTH, WIDTH), torch.nn.Tanh()) for _ in range(LAYERS)]
    return torch.nn.Sequential(*(module for layer in layers for module in layer))


def loss_at(model, step, rank=0):
    inputs = torch.randn(4, WIDTH, generator=torch.Generator().manual_seed(2 * step + rank))
    return torch.nn.functional.mse_loss(model(inputs), inputs.tanh())


def train_step(model, optimizer, step, rank=0):
    optimizer.zero_grad()
    loss = loss_at(model, step, rank)
    loss.backward()
    optimizer.step()
    return loss.item()
