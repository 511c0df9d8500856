libcore_a_SOURCES += %D%/megatron.c %D%/megatron.h %D%/positions.c %D%/positions.h
