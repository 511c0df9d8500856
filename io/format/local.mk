libcore_a_SOURCES += \
	%D%/columns.c %D%/columns.h %D%/example.c %D%/example.h %D%/files/cells.c %D%/files/cells.h \
	%D%/files/coco.c %D%/files/coco.h %D%/files/coco_file.c %D%/files/coco_file.h \
	%D%/files/companions.c %D%/files/companions.h %D%/files/image_folder.c \
	%D%/files/image_folder.h %D%/files/json_scan.c %D%/files/json_scan.h %D%/files/metadata.c \
	%D%/files/metadata.h %D%/files/sample_files.c %D%/files/sample_files.h %D%/files/table.c \
	%D%/files/table.h %D%/files/table_classes.c %D%/files/table_classes.h %D%/files/table_csv.c \
	%D%/files/table_json.c %D%/files/table_paths.c %D%/files/table_paths.h %D%/files/table_text.h \
	%D%/files/yolo.c %D%/files/yolo.h %D%/files/yolo_yaml.c %D%/files/yolo_yaml.h %D%/folder.c \
	%D%/folder.h %D%/foreign.c %D%/foreign.h %D%/format.h %D%/members.c %D%/members.h \
	%D%/notices.c %D%/notices.h %D%/pack_note.c %D%/pack_note.h \
	%D%/published.c %D%/published.h %D%/shard.c %D%/shard.h \
	%D%/source_data.c %D%/source_data.h %D%/tar.c %D%/tar.h %D%/tar_samples.c %D%/tar_samples.h \
	%D%/tfrecord.c %D%/tfrecord.h %D%/tokens.c %D%/tokens.h %D%/webdataset.c %D%/webdataset.h
