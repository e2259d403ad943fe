// Which level of the x86-64 psABI this processor and its operating system support.

#include "arrays.h"

#ifdef __x86_64__
struct Registers {
    uint32 a, b, c, d;
};

static Registers cpuid(uint32 leaf) {
    Registers r;
    asm("cpuid" : "=a"(r.a), "=b"(r.b), "=c"(r.c), "=d"(r.d) : "a"(leaf), "c"(0));
    return r;
}

template <class... Bits>
static bool has(uint32 flags, Bits... bits) {
    return ((flags >> bits & 1) && ...);
}

static int level() {
    enum { FMA = 12, MOVBE = 22, OSXSAVE = 27, AVX = 28, F16C = 29 };                   // leaf 1
    enum { BMI1 = 3, AVX2 = 5, BMI2 = 8, F = 16, DQ = 17, CD = 28, BW = 30, VL = 31 };  // leaf 7
    enum { XMM = 1, YMM = 2, OPMASK = 5, ZMM_UPPER = 6, ZMM_EXTRA = 7 };  // saved by the system
    if (cpuid(0).a < 7 || !has(cpuid(1).c, FMA, MOVBE, OSXSAVE, AVX, F16C)) return 2;
    uint32 saved;
    asm volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
    const uint32 features = cpuid(7).b;
    if (!has(saved, XMM, YMM) || !has(features, BMI1, AVX2, BMI2)) return 2;
    return has(saved, OPMASK, ZMM_UPPER, ZMM_EXTRA) && has(features, F, DQ, CD, BW, VL) ? 4 : 3;
}

KERNEL x86_64_level(Span<int> result) { result[0] = level(); }
#endif
