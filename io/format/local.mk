libcore_a_SOURCES += \
	%D%/coco.c %D%/coco.h %D%/columns.c %D%/columns.h %D%/example.c %D%/example.h %D%/folder.c \
	%D%/folder.h %D%/format.h %D%/json_scan.c %D%/json_scan.h %D%/members.c %D%/members.h \
	%D%/notices.c %D%/notices.h %D%/pack_note.c %D%/pack_note.h %D%/shard.c %D%/shard.h \
	%D%/source_data.c %D%/source_data.h %D%/tar.c %D%/tar.h %D%/tar_samples.c %D%/tar_samples.h \
	%D%/tfrecord.c %D%/tfrecord.h %D%/tokens.c %D%/tokens.h %D%/webdataset.c %D%/webdataset.h
