#include "io/format/foreign.h"

#include "base/bytes.h"
#include "base/text.h"

/* Marks have four bytes or more, so that bare tokens don't begin with one by chance. */
static const struct {
    const char *kind, *mark, *endings[3];
} kinds[] = {
    { "an Arrow file", "ARROW1", { ".arrow", ".feather" } },
    { "an HDF5 file", "\x89HDF\r\n", { ".h5", ".hdf5" } },
    { "an MDS shard", NULL, { ".mds", ".mds.zstd" } },
    { "an LMDB database", NULL, { ".mdb", ".lmdb" } },
    { "an SQLite database", "SQLite format 3", { NULL } },
    { "an MXNet RecordIO file", "\x0a\x23\xd7\xce", { NULL } },
    { "an FFCV file", NULL, { ".beton" } },
    { "a safetensors file", NULL, { ".safetensors" } },
    { "a spreadsheet, and not saved as CSV", NULL, { ".xlsx", ".xls", ".ods" } },
    { "a NumPy archive", NULL, { ".npz" } },
    { "a pickle", NULL, { ".pt", ".pth", ".pkl" } },
    { "a ZIP archive", "PK\x03\x04", { ".zip" } },
    { "compressed with xz",
      "\xfd"
      "7zXZ",
      { ".xz" } },
    { "compressed with bzip2", "BZh91AY&SY", { ".bz2" } },
    { "an AVIF image", NULL, { ".avif" } },
    { "a HEIF image", NULL, { ".heic", ".heif" } },
    { "a JPEG XL image", NULL, { ".jxl" } },
    { "a medical image", NULL, { ".dcm", ".nii", ".nii.gz" } },
};

const char *foreign_kind(const char *path, const uint8_t *start, size_t length)
{
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        for (size_t j = 0; j < COUNT_OF(kinds[i].endings) && kinds[i].endings[j]; j++)
            if (text_ends(path, kinds[i].endings[j]))
                return kinds[i].kind;
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (kinds[i].mark && bytes_begin_with(start, length, kinds[i].mark))
            return kinds[i].kind;
    /* Arrow's streaming form: a continuation mark, a length, and a table's offset. */
    bool arrow = length >= 12 && load_u32(start) == UINT32_MAX && load_u32(start + 4) % 8 == 0 &&
                 load_u32(start + 8) == 16;
    return arrow ? kinds[0].kind : NULL;
}

int foreign_refuse(const char *kind, struct error *err)
{
    return fail(
        err, EBADMSG,
        "it is %s, which echod doesn't read; open it with its own library as a PyTorch data "
        "set, and give that to echod.torch.DataLoader",
        kind);
}
