"""Bai et al.'s equations and Algorithm 1 as printed, in NumPy, one hypothesis at a time."""

import numpy as np
from scipy.special import expit, log_softmax, logsumexp, softmax

OTHER = {"forward": "backward", "backward": "forward"}


class Paper:
    """With the presets' LSTM. A subclass may have another `hidden`."""

    def __init__(self, params, paragraph, masked=False):
        self.masked = masked
        self.w = {p.split("/")[-1]: np.float64(v) for p, v in params.items() if "_encoder" not in p}
        self.length = int(paragraph.mask.sum())
        self.s, self.start = (
            np.float64(paragraph.sentences[: self.length]),
            np.float64(paragraph.start),
        )

    def t(self, position):
        size = len(self.start)
        angles = (position - 1) / 200 ** (np.arange(0, size, 2) / size)
        return np.stack([np.sin(angles), np.cos(angles)], 1).ravel()

    def place(self, way, step):
        return step if way == "forward" else self.length - step + 1

    def hidden(self, way, prefix):
        """Eqs. 4 and 9: h_1 to h_i, for a prefix of i - 1 sentences."""
        h, c, states = self.start, 0, []
        for x in [np.zeros_like(h), *self.s[list(prefix)]]:
            gates = (
                x @ self.w[f"{way}_input"] + h @ self.w[f"{way}_recurrent"] + self.w[f"{way}_bias"]
            )
            i, o, f, u = np.split(gates, 4)
            c = c * expit(f + 1) + np.tanh(u) * expit(i)
            h = expit(o) * np.tanh(c)
            states.append(h)
        return states

    def step(self, way, prefix, partner):
        """The log probability of each unplaced sentence, and the gate."""
        w, i, h = self.w, len(prefix) + 1, self.hidden(way, prefix)[-1]
        query, gate = h, 0
        if "gate" in w:
            m = np.zeros_like(h)
            seen = [j for j in range(1, i) if not self.masked or i + j <= self.length]
            if seen:
                asked = (h + self.t(self.place(way, i))) @ w["w5"]
                energies = [  # Eqs. 15 and 18
                    w["wm"]
                    @ np.tanh(
                        (self.s[partner[j - 1]] + self.t(self.place(OTHER[way], j))) @ w["w4"]
                        + asked
                    )
                    for j in seen
                ]
                m = softmax(energies) @ self.hidden(OTHER[way], partner)[: len(seen)]  # Eq. 13
            gate = expit(w["gate"] @ np.concatenate([h, m]) + w["gate_bias"])  # Eq. 8
            query = (1 - gate) * h + gate * m
        unplaced = [j for j in range(self.length) if j not in prefix]
        u = [w["g"] @ np.tanh(self.s[j] @ w["w1"] + query @ w["w2"]) for j in unplaced]  # Eq. 7
        return dict(zip(unplaced, log_softmax(u), strict=True)), gate

    def steps(self, way, order, partner=()):
        return [self.step(way, order[:i], partner)[0][order[i]] for i in range(self.length)]

    def search(self, beam_size, reduction, most=None):
        """Algorithm 1: each direction's (order, score) pairs, in reading order."""
        beams = {way: [((), 0.0)] for way in OTHER}
        for _ in range(self.length):
            beams = {way: self.extend(way, beams, reduction, most)[:beam_size] for way in OTHER}
        return beams["forward"], [(order[::-1], score) for order, score in beams["backward"]]

    def extend(self, way, beams, reduction, most):
        partners, found = beams[OTHER[way]][:most], []
        weights = log_softmax([score for _, score in partners])
        for prefix, score in beams[way]:
            tables = [self.step(way, prefix, partner)[0] for partner, _ in partners]
            for sentence in tables[0]:
                column = np.array([table[sentence] for table in tables])
                gain = column.max() if reduction == "max" else logsumexp(column + weights)
                found.append(((*prefix, sentence), score + gain))
        return sorted(found, key=lambda item: -item[1])
