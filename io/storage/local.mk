libcore_a_SOURCES += \
	%D%/access.c %D%/access.h %D%/command.c %D%/extent.h %D%/fileset.c %D%/fileset.h \
	%D%/http.c %D%/identity.c %D%/identity.h \
	%D%/inflate.c %D%/input.c %D%/input.h %D%/reader.c %D%/reader.h %D%/reader_backend.h \
	%D%/reader_pread.c %D%/reader_uring.c %D%/s3.c %D%/s3.h %D%/window.c %D%/window.h
