libcore_a_SOURCES += \
	%D%/exif.c %D%/exif.h %D%/image.c %D%/image.h %D%/png.c %D%/png.h %D%/quarantine.c \
	%D%/quarantine.h %D%/webp.c %D%/webp.h
