"""How well a classifier does, class by class."""

import numpy as np


def class_scores(confusion: np.ndarray) -> dict[str, np.ndarray]:
    """Each class's precision, recall and F1 score, from a confusion matrix. What is undefined is 0.

    The matrix holds counts, with the true class as the row and the predicted one as the column.
    """
    right, predicted, true = confusion.diagonal(), confusion.sum(axis=0), confusion.sum(axis=1)
    return {
        "precision": right / np.maximum(predicted, 1),
        "recall": right / np.maximum(true, 1),
        "f1": 2 * right / np.maximum(predicted + true, 1),
    }
