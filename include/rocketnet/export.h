#ifndef ROCKETNET_EXPORT_H_
#define ROCKETNET_EXPORT_H_

/* The suite's libraries are compiled with hidden visibility. This header is also valid C. */

/* Marks a class or function that its shared library exports. */
#define ROCKET_EXPORT __attribute__((visibility("default")))

/* Marks a private nested class, which would otherwise be exported with the class around it. */
#define ROCKET_HIDDEN __attribute__((visibility("hidden")))

#endif /* ROCKETNET_EXPORT_H_ */
