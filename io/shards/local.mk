libcore_a_SOURCES += \
	%D%/epoch.c %D%/epoch.h %D%/fetch.c %D%/fetch.h \
	%D%/interleave.c %D%/interleave.h %D%/sequence.c %D%/sequence.h %D%/shard_reader.c \
	%D%/shard_reader.h
