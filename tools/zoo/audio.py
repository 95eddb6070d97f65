"""Just enough signal processing to feed the speech models."""

import numpy as np
from numpy.typing import NDArray

RATE = 16000
Samples = NDArray[np.float32]


def vowel(seconds: float) -> Samples:
    """A voiced sound with a wavering pitch, over faint noise."""
    time = np.arange(int(seconds * RATE)) / RATE
    phase = 2 * np.pi * np.cumsum(130 + 25 * np.sin(2 * np.pi * 3 * time)) / RATE
    voice = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 25))
    noise = np.random.default_rng(0).normal(0, 0.003, time.size)
    return np.asarray(0.1 * voice + noise, np.float32)


def resample(samples: Samples, rate: int, new_rate: int = RATE) -> Samples:
    count = samples.size * new_rate // rate
    resampled = np.fft.irfft(np.fft.rfft(samples), count) * (count / samples.size)
    return resampled.astype(np.float32)


def _mel_filters(bands: int, window: int) -> NDArray[np.float64]:
    """Triangles of equal area on Slaney's scale: linear to 1 kHz (mel 15), logarithmic above."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / step, bands + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * step))
    bins = np.fft.rfftfreq(window, 1 / RATE)
    spans = [edges[band : band + 3] for band in range(bands)]
    return np.stack([np.interp(bins, span, [0, 2 / (span[2] - span[0]), 0]) for span in spans])


def whisper_features(samples: Samples) -> Samples:
    """The 1x80x3000 log-mel spectrogram of the samples, padded with silence to 30 seconds."""
    window, hop, frames = 400, 160, 3000
    padded = np.pad(np.pad(samples, (0, frames * hop - samples.size)), window // 2, "reflect")
    pieces = np.lib.stride_tricks.sliding_window_view(padded, window)[::hop][:frames]
    power = np.abs(np.fft.rfft(pieces * np.hanning(window + 1)[:-1])) ** 2
    level = np.log10(np.maximum(_mel_filters(80, window) @ power.T, 1e-10))
    return np.asarray((np.maximum(level, level.max() - 8) + 4) / 4, np.float32)[None]
