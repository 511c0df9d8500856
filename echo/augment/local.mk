libcore_a_SOURCES += \
	%D%/augment.c %D%/augment.h %D%/boxes.c %D%/boxes.h %D%/colour.c %D%/convolve.c \
	%D%/draw_effects.c %D%/draw_effects.h %D%/effect.h %D%/recipe.c %D%/recipe.h %D%/repaint.c \
	%D%/resize.c %D%/resize.h %D%/resize_kernels.h %D%/resize_scalar.c
if X86_64
libcore_a_SOURCES += \
	%D%/resize_avx2.c %D%/resize_avx512.c
endif
if AARCH64
libcore_a_SOURCES += \
	%D%/resize_neon.c
endif
