/* Preloaded, gives a server another host name, with a space and a letter that is not ASCII. */

#include <string.h>
#include <unistd.h>

int
gethostname(char *name, size_t len)
{
	strncpy(name, "new pod\xc3\xa9", len);
	return 0;
}
