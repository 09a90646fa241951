/* Preloaded, this sets one process's wall clock ahead by the seconds in the file SKEW_FILE. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int status = syscall(SYS_clock_gettime, clock, time);
    if (status == 0 && clock == CLOCK_REALTIME) {
        char seconds[16] = {0};
        int file = open(getenv("SKEW_FILE"), O_RDONLY | O_CLOEXEC);
        if (read(file, seconds, sizeof seconds - 1) <= 0) abort();
        close(file);
        time->tv_sec += atol(seconds);
    }
    return status;
}
