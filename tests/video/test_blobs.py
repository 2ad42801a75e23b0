"""The clean-up kernels against SciPy's filters and labels."""

import numpy as np
import pytest
from scipy import ndimage

from driftspan.video._bands import Band
from driftspan.video._blobs import find_regions, find_runs, keep_objects, measure_regions
from driftspan.video._grid import ON, Grid, draw_mask, shrink


def patches(seed, shape=(37, 53)):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1.2)
    return np.pad(np.clip(120 + 50 * field / field.std(), 0, 255).astype(np.uint8), 1)


def clean_up(level, min_cells):
    flat, stride, buffer = level.ravel(), level.shape[1], np.empty(level.size + 1, np.int32)
    return keep_objects(flat, *find_regions(flat, stride, min_cells, buffer), stride, buffer)


def runs_of(level):
    return find_runs(level.ravel(), np.empty(level.size + 1, np.int32))


@pytest.mark.parametrize("seed", range(5))
def test_boxes_are_those_of_the_connected_regions(seed):
    level = patches(seed)
    regions = ndimage.find_objects(ndimage.label(level[1:-1, 1:-1] >= ON)[0])
    expected = [[x.start, y.start, x.stop, y.stop] for y, x in regions]
    measured = measure_regions(runs_of(level), level.shape[1])
    assert [list(region[:4]) for region in measured.tolist()] == expected
    labels, count = ndimage.label(level[1:-1, 1:-1] >= ON)
    centres = np.array(ndimage.center_of_mass(labels > 0, labels, range(1, count + 1))) + 0.5
    assert np.allclose([measured["twice_y"], measured["twice_x"]], 2 * centres.T * measured["area"])


@pytest.mark.parametrize("seed", range(5))
def test_clean_up_keeps_sure_regions_and_fills_only_holes(seed):
    level = patches(seed)
    labels, count = ndimage.label(level >= ON)
    regions = [labels == label for label in range(1, count + 1)]
    kept = np.any([r for r in regions if r.sum() >= 20 and level[r].max() >= 170], axis=0)
    _, n_kept = clean_up(level, 20)
    assert n_kept == kept.sum() > 0
    assert (level[kept] >= ON).all()
    assert (level[~ndimage.binary_fill_holes(kept)] < ON).all()


def test_a_small_hole_is_filled_and_a_ring_stays_open():
    level = np.zeros((22, 42), np.uint8)
    level[1:20, 1:20] = level[1:20, 22:41] = 250
    level[8:12, 8:12] = level[3:18, 24:39] = 0
    clean_up(level, 1)
    assert level[10, 10] >= ON > level[10, 30]


@pytest.mark.parametrize("cell_px", [1, 2, 3, 4])
def test_the_mask_is_the_bilinearly_enlarged_level(cell_px):
    level = patches(0)
    smooth = ndimage.zoom(level[1:-1, 1:-1] * 1.0, cell_px, order=1, mode="nearest", grid_mode=True)
    mask = np.zeros(smooth.shape, np.uint8)
    draw_mask(level.ravel(), runs_of(level), level.shape[1], cell_px, mask)
    clear = np.abs(smooth - ON) > 1e-6
    assert np.array_equal(mask[clear] > 0, smooth[clear] > ON)


@pytest.mark.parametrize("n_channels", [1, 3])
@pytest.mark.parametrize("cell_px", [1, 2, 3, 16])
def test_cells_are_the_means_of_their_pixels(n_channels, cell_px):
    frame = np.random.default_rng(0).integers(0, 256, (33, 47, n_channels), np.uint8)
    grid = Grid(frame.shape, cell_px, None)
    cells = grid.planes()
    shrink(frame.reshape(33, -1), cell_px, cells, grid.stride, Band(0, grid.n_rows))
    whole = np.pad(frame, ((0, -33 % cell_px), (0, -47 % cell_px), (0, 0)), "edge")
    blocks = whole.reshape(grid.n_rows, cell_px, grid.n_columns, cell_px, n_channels)
    assert np.allclose(grid.images(cells), blocks.mean(axis=(1, 3)).transpose(2, 0, 1))
