libcore_a_SOURCES += \
	%D%/cells.c %D%/cells.h %D%/classes.c %D%/features.c %D%/features.h %D%/fields.c \
	%D%/listing.c %D%/parquet.c %D%/parquet.h %D%/row_index.c %D%/row_index_file.c %D%/rows.c \
	%D%/rows.h %D%/survey.c %D%/table.h %D%/windows.c %D%/file/cursor.c %D%/file/cursor.h %D%/file/decoder.c \
	%D%/file/decoder.h %D%/file/footer.c %D%/file/footer.h %D%/file/integers.c \
	%D%/file/integers.h %D%/file/page.c %D%/file/page.h %D%/file/schema.c %D%/file/schema.h \
	%D%/file/thrift.c %D%/file/thrift.h %D%/file/unpack.c %D%/file/unpack.h
