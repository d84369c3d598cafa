/* A disk that fails one flush, for disk_faults.rs. It is loaded into the server with LD_PRELOAD.
 *
 * For each of the store's files FILE, the file itself plays the kernel's cache and FILE.disk plays the disk. A flush
 * copies the writes made since the last one to FILE.disk. If FILE.fail exists, the flush removes it, forgets those writes
 * and returns EIO. Linux does the same: the data can still be read, and the next flush succeeds without it.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { FILE_COUNT = 4, OTHER_FILE = -1 };
static const char *const NAMES[FILE_COUNT] = {"/tidings.db", "/tidings.db-wal", "/tidings.search", "/tidings.search-wal"};

struct unflushed {
    struct unflushed *next;
    off64_t offset;
    size_t length;
    char bytes[];
};

/* Each file's writes since its last flush, oldest first. */
static struct unflushed *oldest[FILE_COUNT], *newest[FILE_COUNT];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int file_named(const char *path) {
    const char *name = strrchr(path, '/');
    for (int file = 0; name && file < FILE_COUNT; file++) {
        if (strcmp(name, NAMES[file]) == 0) return file;
    }
    return OTHER_FILE;
}

/* Also puts the file's path in `path`, which has PATH_MAX bytes. */
static int file_open_as(int descriptor, char *path) {
    char link[64];
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    path[length < 0 ? 0 : length] = '\0';
    return file_named(path);
}

static int remove_beside(const char *path, const char *suffix) {
    char name[PATH_MAX + 8];
    snprintf(name, sizeof name, "%s%s", path, suffix);
    return unlinkat(AT_FDCWD, name, 0);
}

/* Empties a file's list of writes, into the descriptor `disk` unless that is negative. */
static void drain(int file, int disk) {
    while (oldest[file]) {
        struct unflushed *entry = oldest[file];
        if (disk >= 0 && syscall(SYS_pwrite64, disk, entry->bytes, entry->length, entry->offset) < 0) abort();
        oldest[file] = entry->next;
        free(entry);
    }
}

ssize_t pwrite64(int descriptor, const void *bytes, size_t length, off64_t offset) {
    char path[PATH_MAX];
    int file = file_open_as(descriptor, path);
    ssize_t written = syscall(SYS_pwrite64, descriptor, bytes, length, offset);
    if (file == OTHER_FILE || written <= 0) return written;

    struct unflushed *entry = malloc(sizeof *entry + written);
    *entry = (struct unflushed){.offset = offset, .length = written};
    memcpy(entry->bytes, bytes, written);
    pthread_mutex_lock(&lock);
    if (oldest[file]) newest[file]->next = entry;
    else oldest[file] = entry;
    newest[file] = entry;
    pthread_mutex_unlock(&lock);
    return written;
}

ssize_t pwrite(int descriptor, const void *bytes, size_t length, off_t offset) {
    return pwrite64(descriptor, bytes, length, offset);
}

ssize_t write(int descriptor, const void *bytes, size_t length) {
    char path[PATH_MAX];
    if (file_open_as(descriptor, path) == OTHER_FILE) return syscall(SYS_write, descriptor, bytes, length);

    ssize_t written = pwrite64(descriptor, bytes, length, lseek64(descriptor, 0, SEEK_CUR));
    if (written > 0) lseek64(descriptor, written, SEEK_CUR);
    return written;
}

int fsync(int descriptor) {
    char path[PATH_MAX], disk_path[PATH_MAX + 8];
    int file = file_open_as(descriptor, path);
    if (file == OTHER_FILE) return 0;

    pthread_mutex_lock(&lock);
    int fails = remove_beside(path, ".fail") == 0;
    snprintf(disk_path, sizeof disk_path, "%s.disk", path);
    int disk = open(disk_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    drain(file, fails ? -1 : disk);
    close(disk);
    pthread_mutex_unlock(&lock);
    if (fails) errno = EIO;
    return fails ? -1 : 0;
}

int fdatasync(int descriptor) {
    return fsync(descriptor);
}

int unlink(const char *path) {
    int file = file_named(path);
    if (file != OTHER_FILE) {
        pthread_mutex_lock(&lock);
        drain(file, -1);
        remove_beside(path, ".disk");
        pthread_mutex_unlock(&lock);
    }
    return unlinkat(AT_FDCWD, path, 0);
}
