libcore_a_SOURCES += \
	%D%/fields.c %D%/fields.h %D%/index.c %D%/index.h %D%/index_file.c %D%/index_scan.c \
	%D%/listing.c %D%/pattern.c %D%/pattern.h %D%/source.c %D%/source.h %D%/splitter.c \
	%D%/splitter.h %D%/source_reader.c %D%/walk.c %D%/walk.h
