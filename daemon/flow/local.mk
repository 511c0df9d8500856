libcore_a_SOURCES += \
	%D%/bad_samples.c %D%/bad_samples.h %D%/batch.c %D%/batch.h %D%/budget.c %D%/budget.h \
	%D%/intake_random.c %D%/intake_random.h %D%/intake_shards.c %D%/intake_shards.h \
	%D%/shared_read.c %D%/shared_read.h %D%/stream.c %D%/stream.h %D%/totals.h %D%/trainer.c \
	%D%/trainer.h
