libcore_a_SOURCES += \
	%D%/configured.c %D%/configured.h %D%/create.c %D%/daemon.c %D%/daemon.h %D%/preparation.c \
	%D%/preparation.h %D%/preview.c %D%/report.c %D%/report.h %D%/saved.c %D%/saved.h \
	%D%/service.c %D%/service.h %D%/waiting.c
