/* The instruction sets that kernels come in. Each one implies those before it. */
#pragma once
#include "base/error.h"

#ifdef __aarch64__
enum isa { ISA_SCALAR, ISA_NEON };
#else
enum isa { ISA_SCALAR, ISA_AVX2, ISA_AVX512 };
#endif

extern const char *const isa_names[];

/* The best that this CPU has. */
enum isa cpu_detect(void);
/* The best one, or the one that ECHOD_CPU names. */
int cpu_choose(enum isa *isa, struct error *err);
