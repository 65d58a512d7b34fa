/* binfmt_misc passes no options, and qemu's own choice of CPU is the slowest to emulate. */
#include <unistd.h>

int main(int count, char **given) { /* this program, the file, then the file's own argv */
    char *words[count + 5];
    int n = 0;
    words[n++] = "qemu";
    words[n++] = "-cpu";
    words[n++] = "neoverse-n1";
    words[n++] = "-0";
    words[n++] = given[2];
    words[n++] = given[1];
    for (int i = 3; i <= count; i++) words[n++] = given[i];
    execv("/lab/qemu/qemu-aarch64", words);
    return 127;
}
