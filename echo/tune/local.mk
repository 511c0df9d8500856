libcore_a_SOURCES += \
	%D%/advice.c %D%/advice.h %D%/meter.c %D%/meter.h %D%/supply.c %D%/supply.h %D%/tuner.c \
	%D%/tuner.h
