"""Pool a photograph, take the gradient, and fold it into channels and back, checking each against NumPy.

Needs poolkit and scikit-image, which ships the photograph and brings Pillow: the astronaut Eileen Collins,
from NASA's Great Images collection, in the public domain.
"""

import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageDraw, ImageFont
from skimage import data

import poolkit as pk

PICTURE = Path(__file__).resolve().parent.parent / "build" / "demo.png"
CREDIT = "Photograph: Eileen Collins, by NASA (public domain), from scikit-image."
WINDOW = 8


def pool_and_check(photo: np.ndarray) -> dict[str, np.ndarray]:
    """Returns a picture of each result, by caption."""
    height, width, _ = photo.shape
    # The plain NumPy way to see the windows: (row, column, channel, position in the window).
    windows = sliding_window_view(photo, (WINDOW, WINDOW), axis=(0, 1))[::WINDOW, ::WINDOW]
    windows = windows.reshape(*windows.shape[:3], -1)

    brightest = pk.max_pool(photo, WINDOW, layout="HWC")
    check("max_pool", brightest, windows.max(axis=-1))
    darkest = pk.min_pool(photo, WINDOW, layout="HWC")
    check("min_pool", darkest, windows.min(axis=-1))
    mean = pk.avg_pool(photo, WINDOW, layout="HWC")
    check("avg_pool", mean, windows.mean(axis=-1).round().astype(np.uint8))

    # The gradient of half the sum of the squared maxima: each goes back to the first pixel that holds it.
    upstream = brightest.astype(np.float32)
    gradient = pk.max_pool_grad(photo.astype(np.float32), upstream, WINDOW, layout="HWC")
    down, across = np.divmod(windows.argmax(axis=-1), WINDOW)
    row, column, channel = np.indices(brightest.shape)
    expected = np.zeros(photo.shape, np.float32)
    expected[row * WINDOW + down, column * WINDOW + across, channel] = upstream
    check("max_pool_grad", gradient, expected)

    deep = pk.space_to_depth(photo, 2, layout="HWC")
    quarters = [photo[down::2, across::2] for down in range(2) for across in range(2)]
    check("space_to_depth", deep, np.concatenate(quarters, axis=-1))
    check("depth_to_space", pk.depth_to_space(deep, 2, layout="HWC"), photo)

    # Lone pixels are too faint to see, so each is drawn three wide.
    winners = pk.max_pool(gradient, 3, stride=1, padding="same", layout="HWC").astype(np.uint8)
    # The four RGB images among the twelve channels, two by two.
    mosaic = deep.reshape(height // 2, width // 2, 2, 2, 3).transpose(2, 0, 3, 1, 4).reshape(photo.shape)
    return {
        f"The photograph, {height} x {width}": photo,
        f"max_pool, {WINDOW} x {WINDOW}": brightest,
        f"min_pool, {WINDOW} x {WINDOW}": darkest,
        f"avg_pool, {WINDOW} x {WINDOW}": mean,
        "max_pool_grad: where each maximum was": winners,
        "space_to_depth: 12 channels, as 4 images": mosaic,
    }


def check(name: str, actual: np.ndarray, expected: np.ndarray) -> None:
    if actual.dtype != expected.dtype or not np.array_equal(actual, expected):
        sys.exit(f"{name} differs from plain NumPy")
    print(f"  {name:<15} {actual.dtype!s:<8} {actual.shape!s:<15} equals plain NumPy")


def save_picture(panels: dict[str, np.ndarray], path: Path) -> None:
    side, margin, caption_height, columns = 512, 12, 40, 3
    cell_width, cell_height = side + margin, side + caption_height
    rows = -(-len(panels) // columns)
    sheet = Image.new("RGB", (columns * cell_width + margin, rows * cell_height + caption_height), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(20)
    for place, (caption, pixels) in enumerate(panels.items()):
        left, top = margin + place % columns * cell_width, place // columns * cell_height
        pen.text((left, top + margin), caption, "black", font)
        panel = Image.fromarray(pixels).resize((side, side), Image.Resampling.NEAREST)
        sheet.paste(panel, (left, top + caption_height))
    pen.text((margin, rows * cell_height + margin // 2), CREDIT, "gray", font)
    path.parent.mkdir(exist_ok=True)
    sheet.save(path)


def compare_with_copy(photo: np.ndarray) -> None:
    # One photograph would fit in the cache, and be pooled in less time than it takes to wake a thread.
    batch = np.stack([photo.astype(np.float32)] * 32)
    threads = pk.get_num_threads()

    def with_poolkit() -> np.ndarray:
        return pk.max_pool(batch, 2, layout="NHWC")

    def with_numpy() -> np.ndarray:
        rows = np.maximum(batch[:, ::2], batch[:, 1::2])
        return np.maximum(rows[:, :, ::2], rows[:, :, 1::2])

    print(f"\nA 2 x 2 max over {len(batch)} float32 copies of it, on {threads} threads:")
    pooled = with_poolkit()
    check("max_pool", pooled, with_numpy())

    # A copy reads and writes each byte, so half of input plus output makes the same traffic.
    sources = np.array_split(batch.ravel()[: (batch.size + pooled.size) // 2], threads)
    targets = [np.empty_like(source) for source in sources]
    with ThreadPoolExecutor(threads) as executor:
        copy = milliseconds(lambda: list(executor.map(np.copyto, targets, sources)))
    print(f"  {'a copy of the same bytes':<26}{copy:7.1f} ms")
    for name, call in {"poolkit": with_poolkit, "plain NumPy (one thread)": with_numpy}.items():
        taken = milliseconds(call)
        print(f"  {name:<26}{taken:7.1f} ms, {taken / copy:.1f} times the copy")


def milliseconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(15):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def main() -> None:
    photo = data.astronaut()
    print(CREDIT)
    save_picture(pool_and_check(photo), PICTURE)
    compare_with_copy(photo)
    print(f"\nThe picture is in {PICTURE}")


if __name__ == "__main__":
    main()
