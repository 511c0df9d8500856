libcore_a_SOURCES += \
	%D%/convert.c %D%/convert.h %D%/npy.c %D%/npy.h %D%/record.c %D%/record.h %D%/sample.c \
	%D%/sample.h %D%/value.c %D%/value.h
