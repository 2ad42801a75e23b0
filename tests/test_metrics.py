import numpy as np
import pytest

import driftspan as ds
from driftspan.metrics import determinant_similarity, principal_angles, subspace_error


@pytest.mark.parametrize("phase", [1, 1j])
@pytest.mark.parametrize("angle", [1e-10, 0.3, np.pi / 2])
def test_known_angles(angle, phase):
    first = np.array([[1, 0, 0, 0], [0, 1, 0, 0]])
    second = np.array([[2, 1], [0, 3]]) @ [
        [1, 0, 0, 0],
        [0, np.cos(angle), phase * np.sin(angle), 0],
    ]
    np.testing.assert_allclose(principal_angles(first, second), [0, angle], rtol=1e-4, atol=1e-7)
    assert subspace_error(second, first) == pytest.approx(np.sin(angle), rel=1e-4)
    assert determinant_similarity(first, second) == pytest.approx(np.cos(angle) ** 2)


def test_error_is_the_papers_projector_formula_for_unequal_ranks():
    rng = np.random.default_rng(0)
    estimate, truth = rng.standard_normal((5, 9)), rng.standard_normal((3, 9))
    P, T = np.linalg.pinv(estimate) @ estimate, np.linalg.pinv(truth) @ truth
    assert subspace_error(estimate, truth) == pytest.approx(
        np.linalg.norm(P - T) / np.linalg.norm(T)
    )


def test_a_conjugate_is_another_subspace():
    basis = np.array([[1, 1j, -1, -1j]])
    assert subspace_error(1j * basis, basis) < 1e-15
    assert subspace_error(basis.conj(), basis) == pytest.approx(np.sqrt(2))


@pytest.mark.parametrize("bad", [np.eye(5)[:, :2], np.eye(2, 4), np.full((2, 5), np.nan)])
def test_bad_bases_are_refused(bad):
    with pytest.raises(ds.InputError, match=r"bas[ie]s"):
        subspace_error(bad, np.eye(2, 5))
