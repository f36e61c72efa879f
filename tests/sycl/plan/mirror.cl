// For a type T with a function step_T, a kernel that writes the stepped elements of `in` in reverse
// order by way of local memory, and then those of `fixed`. It calls a function that is only
// declared at that point, with pointers that come from accessors.
#define MIRROR(T)                                                                                  \
    extern FUNCTION void stage_##T(GLOBAL const T *from, LOCAL T *to);                             \
    KERNEL mirror_##T(GLOBAL const T *in, CONSTANT T *fixed, LOCAL_ACCESSOR(T) scratch,            \
                      GLOBAL T *out, GLOBAL unsigned *size) {                                      \
        stage_##T(in, scratch);                                                                    \
        BARRIER;                                                                                   \
        T mirrored = scratch[SIZE(0) - 1 - ID(0)], other = fixed[ID(0)];                           \
        step_##T(&mirrored);                                                                       \
        step_##T(&other);                                                                          \
        out[ID(0)] = mirrored;                                                                     \
        out[SIZE(0) + ID(0)] = other;                                                              \
        if (ID(0) == 0) *size = sizeof(T);                                                         \
    }                                                                                              \
    FUNCTION void stage_##T(GLOBAL const T *from, LOCAL T *to) { to[ID(0)] = from[ID(0)]; }

// The same for a type made of n scalars S, each of which takes a STEP.
#define LANEWISE(T, n)                                                                             \
    FUNCTION void step_##T(T *x) {                                                                 \
        for (int i = 0; i < n; i++) ((S *)x)[i] = STEP(((S *)x)[i]);                               \
    }                                                                                              \
    MIRROR(T)
