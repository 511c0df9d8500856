libcore_a_SOURCES += \
	%D%/checkpoint.c %D%/checkpoint.h %D%/connection.c %D%/connection.h %D%/job.c %D%/job.h \
	%D%/replay.c %D%/replay.h
