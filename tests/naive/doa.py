"""ESPRIT and MUSIC as the textbooks give them. Bases have one column per source."""

import numpy as np


def esprit_frequencies(basis):
    rotation = np.linalg.pinv(basis[:-1]) @ basis[1:]
    return np.sort(np.angle(np.linalg.eigvals(rotation))) / (2 * np.pi)


def music(basis, frequency):
    size = len(basis)
    steering = np.exp(2j * np.pi * frequency * np.arange(size)) / np.sqrt(size)
    outside = np.eye(size) - basis @ np.linalg.pinv(basis)
    return 1 / (steering.conj() @ outside @ steering).real
