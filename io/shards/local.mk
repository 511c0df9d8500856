libcore_a_SOURCES += \
	%D%/interleave.c %D%/interleave.h %D%/sequence.c %D%/sequence.h %D%/shard_reader.c \
	%D%/shard_reader.h
