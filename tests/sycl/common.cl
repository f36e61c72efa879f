// Kernels for both back ends. Each work-item touches only its own element.

KERNEL affine(GLOBAL unsigned *x, unsigned factor, unsigned addend) {
    x[ID(0)] = x[ID(0)] * factor + addend;
}

KERNEL copy(GLOBAL const unsigned *from, GLOBAL unsigned *to) { to[ID(0)] = from[ID(0)]; }

// Takes time in proportion to `rounds`. It reads first and writes last.
KERNEL churn(GLOBAL unsigned *x, unsigned rounds) {
    unsigned value = x[ID(0)];
    while (rounds--) value = (value ^ (value >> 7)) * 5 + 1;
    x[ID(0)] = value;
}

// As slow as `churn`, but reads `from` last.
KERNEL late_copy(GLOBAL const unsigned *from, GLOBAL unsigned *to, unsigned rounds, unsigned zero) {
    unsigned value = 1;
    while (rounds--) value = (value ^ (value >> 7)) * 5 + 1;
    to[ID(0)] = from[ID(0) + (value & zero)];
}
